"""Fills the state folder's round folder, and stores what comes back in it. Hold `state.round_lock` throughout."""

import contextlib
import shutil
from collections.abc import Iterable

from msgspec import Struct

from hpq_device.store import events, generations, samples
from hpq_device.store.database import Connection, add_to_fact
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.job import Job, Kind, RoundFolder, Sample
from hpq_edge.settings import Settings


class Result(Struct, frozen=True):
    accepted: bool
    generation: int  # the new one, or after a refusal the one that stays live
    reason: str
    measures: dict[str, float] = {}


def prepare(
    state: State,
    kind: Kind,
    settings: Settings,
    material: Iterable[Sample] = (),
    parent: int | None = None,
    started: float | None = None,
) -> RoundFolder:
    """The parent is the live generation unless one is named."""
    source = None if kind in ("first", "import") else generations.whole_folder_of(state, parent)
    model = settings.model(bundle.read_manifest(source).model if source else None)
    shutil.rmtree(state.round, ignore_errors=True)
    state.round.mkdir(mode=0o700)
    folder = RoundFolder(state.round)
    job = Job(
        kind=kind, model=model, training=settings.training, parent=str(source) if source else None, started=started
    )
    folder.write_job(job, material)
    return folder


def discard(state: State) -> None:
    """Removes what an unfinished job left, except the trainer's log."""
    shutil.rmtree(RoundFolder(state.round).candidate, ignore_errors=True)
    with contextlib.suppress(OSError):
        RoundFolder(state.round).samples_file.unlink()
        RoundFolder(state.round).evidence.unlink()


def store(state: State, db: Connection) -> Result:
    folder = RoundFolder(state.round)
    kind, outcome = folder.job().kind, folder.outcome()
    if outcome.accepted:
        number = generations.install(state, db, folder.candidate, kind, outcome.reason)
    if kind == "round":
        add_to_fact(db, "rounds", 1)
        if outcome.accepted:
            samples.keep_after_round(db, folder.samples(), outcome.kept)
            events.record(db, "round_accepted", generation=number, reason=outcome.reason)
        else:
            events.record(db, "round_rejected", reason=outcome.reason)
    live = generations.update_live(db)
    db.commit()
    shutil.rmtree(state.round)
    return Result(outcome.accepted, number if outcome.accepted else live, outcome.reason, outcome.measures)
