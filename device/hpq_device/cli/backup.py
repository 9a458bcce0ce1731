"""`hpq-edge backup`."""

from pathlib import Path

import click

from hpq_device.store.backup import back_up
from hpq_device.store.folder import State
from hpq_edge.console import progress_bar
from hpq_edge.options import Invocation, shared_options


@click.command()
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="A new or empty folder.")
@shared_options()
def backup(call: Invocation, out: Path) -> None:
    """Copy the state folder as it is at one instant, even while its daemon runs. Use the copy with --state."""
    out = out.expanduser()
    with progress_bar() as progress:
        back_up(State(call.state), out, progress)
    size = State(out).bytes()
    call.emit({"out": str(out), "bytes": size}, f"Copied the state folder to {out} ({size / 1e6:.1f} MB).")
