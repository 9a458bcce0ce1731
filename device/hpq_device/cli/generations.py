"""`hpq-edge generations`, with `use` and `import`."""

from pathlib import Path

import click

from hpq_device.records import Generation
from hpq_device.store.folder import State
from hpq_device.store.generations import folder_of, listing
from hpq_edge.options import Invocation, shared_options
from hpq_edge.times import local_time


@click.group(invoke_without_command=True)
@shared_options()
def generations(call: Invocation) -> None:
    """List the generations, or choose the live one."""
    for row in listing(State(call.state)):
        call.emit(row, f"{row.generation:>4}  {_role(row):<7}  {row.precision}  {local_time(row.time)}  {row.reason}")


@generations.command()
@click.argument("which", metavar="N|latest")
@shared_options()
def use(call: Invocation, which: str) -> None:
    """Make generation N live and pin it, so that later candidates wait. `latest` lifts the pin."""
    if which != "latest" and not which.isdecimal():
        raise click.UsageError("After `use`, write a generation's number or `latest`.")
    _pin(call, State(call.state), None if which == "latest" else int(which))


@generations.command("import")
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@shared_options()
def import_bundle(call: Invocation, folder: Path) -> None:
    """Install what `export` wrote on another device, and pin it, so that both give the same codes."""
    from hpq_device.cli import foreground

    state = State(call.state)
    folder = folder.expanduser()
    _pin(call, state, foreground.import_bundle(state, call.settings, folder.parent if folder.is_file() else folder))


def _pin(call: Invocation, state: State, pinned: int | None) -> None:
    from hpq_device.daemon import changes, inbox

    folder_of(state, pinned)
    live = inbox.submit(state, changes.Pin(pinned))
    ending = "." if pinned is None else ", and stays so until `hpq-edge generations use latest`."
    call.emit({"generation": live, "pinned": pinned is not None}, f"Generation {live} is live{ending}")


def _role(generation: Generation) -> str:
    if generation.pinned:
        return "pinned"
    if generation.live:
        return "live"
    return "" if generation.kept == "whole" else generation.kept
