"""`hpq-edge status`."""

import click

from hpq_device.records import Budget, Status, Stream
from hpq_device.store import refresh_progress
from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge.options import Invocation, shared_options


@click.command()
@shared_options()
def status(call: Invocation) -> None:
    """Show what a state folder holds, how long its budget lasts, and what its daemon is doing."""
    state = State(call.state)
    now = read_status(state)
    lines = [
        ("state", f"{state.path} ({now.bytes / 1e6:.1f} MB)" if now.bytes else f"nothing at {state.path} yet"),
        ("daemon", f"running at {now.url} on {now.provider}" if now.url else "not running"),
        ("frames", _frames(now)),
        ("budget", _budget(now.budget)),
        ("generation", "none yet" if now.generation is None else now.generation),
        ("scenes", now.scenes),
        ("rounds", _rounds(now)),
        ("replay", ", ".join(f"{count} {stratum}" for stratum, count in now.replay.items())),
    ]
    if now.generation is not None and refresh_progress.is_owed(state.db):
        lines.append(("refresh", "unfinished, so older moments are still searched as an earlier generation saw them"))
    if now.problem:
        lines.append(("problem", now.problem))
    lines += [("stream", _stream(stream)) for stream in now.streams]
    call.emit(now, "\n".join(f"{name:<11}{value}" for name, value in lines))


def _frames(now: Status) -> str:
    text = f"{now.frames:,} stored in all, {now.dropped:,} dropped"
    return f"{text}, {now.deleted:,} deleted since" if now.deleted else text


def _budget(budget: Budget) -> str:
    text = f"{budget.used / 1e6:,.1f} of {budget.bytes / 1e6:,g} MB used"
    if budget.code_days:
        text += f"; at this rate it will hold {_duration(budget.code_days)} of codes"
    if budget.picture_days:
        text += f", with every picture for the last {_duration(budget.picture_days)} and fewer before"
    return text


def _duration(days: float) -> str:
    if days > 3650:
        return "10 years or more"
    for unit, count in (("years", days / 365), ("days", days), ("hours", days * 24), ("minutes", days * 1440)):
        if count >= 2:
            return f"{count:,.0f} {unit}"
    return f"{days * 86_400:.0f} seconds"


def _rounds(now: Status) -> str:
    text = f"{now.rounds} done, {now.pool} samples waiting"
    return f"{text} (now {now.training.stage}: {now.training.done:.0%})" if now.training else text


def _stream(stream: Stream) -> str:
    text = f"{stream.name}: {stream.frames:,} frames read from {stream.source} ({stream.condition})"
    if stream.skipped:
        text += f", {stream.skipped:,} files passed over"
    return f"{text}. {stream.problem}" if stream.problem else text
