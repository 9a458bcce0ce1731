from pathlib import Path

import click

from hpq_device.store.folder import State
from hpq_device.store.generations import folder_of, listing
from hpq_edge.options import Invocation, shared_options
from hpq_edge.times import local_time


@click.command()
@click.argument("words", nargs=-1, metavar="[use N|latest | import DIR]")
@shared_options()
def generations(call: Invocation, words: tuple[str, ...]) -> None:
    """List the generations.

    `use N` makes N live and pins it, so that later candidates wait. `use latest` lifts the pin.

    `import DIR` installs what `export` wrote on another device, and pins it, so that both give the same codes.
    """
    state = State(call.state)
    match words:
        case ():
            for row in listing(state):
                mark = "pinned" if row["pinned"] else "live" if row["live"] else row["kept"].replace("whole", "")
                made = local_time(row["time"])
                call.emit(row, f"{row['generation']:>4}  {mark:<7}  {row['precision']}  {made}  {row['reason']}")
        case ("use", "latest"):
            _pin(call, state, None)
        case ("use", number) if number.isdecimal():
            _pin(call, state, int(number))
        case ("import", folder):
            _pin(call, state, _import(call, state, Path(folder).expanduser()))
        case _:
            raise click.UsageError("After `generations`, write nothing, `use N`, `use latest` or `import DIR`.")


def _pin(call: Invocation, state: State, pinned: int | None) -> None:
    from hpq_device.daemon import changes

    folder_of(state, pinned)
    live = changes.submit(state, changes.Pin(pinned), int)
    ending = "." if pinned is None else ", and stays so until `hpq-edge generations use latest`."
    call.emit({"generation": live, "pinned": pinned is not None}, f"Generation {live} is live{ending}")


def _import(call: Invocation, state: State, source: Path) -> int:
    from hpq_device.cli import foreground
    from hpq_device.daemon import changes
    from hpq_device.jobs import rounds as jobs
    from hpq_edge.bundle import read_manifest
    from hpq_edge.job import Outcome
    from hpq_export.unpacking import unpack_bundle

    source = source.parent if source.is_file() else source
    manifest = read_manifest(source)
    with foreground.only_job(state):
        foreground.retire_old_generations(state, call.settings)
        folder = jobs.prepare(state, "import", call.settings)
        unpack_bundle(source, folder.candidate)
        reason = f"imported generation {manifest.generation} with the sha256 {manifest.sha256[:12]}"
        folder.write_outcome(Outcome(accepted=True, reason=reason))
        return changes.submit(state, changes.StoreJob(), jobs.Result).generation
