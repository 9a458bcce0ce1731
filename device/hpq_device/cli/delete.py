"""`hpq-edge delete`."""

import math
import sys
import time

import click

from hpq_device.records import Deleted, Selection
from hpq_device.store import generations, streams
from hpq_device.store.folder import State
from hpq_edge.errors import UserError
from hpq_edge.options import EXACT_UNTIL, SINCE, Invocation, shared_options
from hpq_edge.times import local_time

READER_PATIENCE_SECONDS = 60


@click.command()
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's.")
@click.option("--since", type=SINCE, help="Unix seconds, or as in '2026-05-01 14:30'.")
@click.option("--until", type=EXACT_UNTIL, help="Likewise. It includes its own second.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Only a terminal is asked.")
@shared_options()
def delete(
    call: Invocation, stream_name: str | None, since: float | None, until: float | None, dry_run: bool, yes: bool
) -> None:
    """Delete the codes, thumbnails, pool and replay images of a stream or a range of time, for good."""
    from hpq_device.store import deletion

    if stream_name is None and since is None and until is None:
        raise click.UsageError("Say what to delete, with --stream, --since or --until.")
    selection = Selection(
        stream_name, None, -math.inf if since is None else since, math.inf if until is None else until
    )
    state = State(call.state)
    generations.folder_of(state, None)
    streams.check(state.db, selection)
    if dry_run or (sys.stdin.isatty() and not yes):
        doomed, names = deletion.preview(state.db, selection)
        what = f"{_amounts(doomed)} of {', '.join(sorted(names)) or 'no stream'}, {_range(selection)}"
        if dry_run:
            call.emit(doomed, f"This would delete {what}.")
            return
        if doomed != Deleted():
            click.confirm(f"Delete {what}, for good?", abort=True, err=True)
    deleted = _delete_for_good(state, selection)
    call.emit(deleted, f"Deleted {_amounts(deleted)}.")


def _delete_for_good(state: State, selection: Selection) -> Deleted:
    """Returns only when no file of the state folder holds the selection's pictures."""
    from hpq_device.daemon import changes, inbox
    from hpq_device.jobs import rounds
    from hpq_device.store.deletion import DeletionProgress
    from hpq_edge.console import live_line, progress_bar

    rounds.withdraw(state, selection)  # or it could put its copies back into the replay buffer
    progress = DeletionProgress()
    with progress_bar() as show_progress:
        while progress.done < 1:
            progress = inbox.submit(state, changes.DeleteStep(selection, progress))
            show_progress("deleting", progress.done)
    deadline = time.monotonic() + READER_PATIENCE_SECONDS
    with live_line(log_seconds=5) as show:
        while not (is_erased := inbox.submit(state, changes.EraseLog())) and time.monotonic() < deadline:
            show(f"Waiting for another program to finish reading {state.database}.")
    rounds.withdraw(state, selection)  # one may have begun meanwhile
    if not is_erased:
        raise UserError(
            f"The frames are out of the archive, but their pictures stay on disk while another program reads "
            f"{state.database}; close it, and run this command again."
        )
    return progress.deleted


def _amounts(deleted: Deleted) -> str:
    return f"{deleted.frames:,} frames and {deleted.images:,} training images"


def _range(selection: Selection) -> str:
    since = local_time(selection.since) if math.isfinite(selection.since) else "the beginning"
    until = local_time(selection.until) if math.isfinite(selection.until) else "the end"
    return f"from {since} to {until}"
