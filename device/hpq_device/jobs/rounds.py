"""The state folder's round folder: filling it for the trainer, and storing what comes back.

Hold `state.round_lock` for all but `withdraw`.
"""

import contextlib
import shutil
import time
from collections.abc import Iterable

from hpq_device.records import RoundResult, Selection
from hpq_device.store import events, facts, generations, samples
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.errors import StoppedError, UserError
from hpq_edge.job import Job, Kind, RoundFolder, Sample
from hpq_edge.settings import Settings

WITHDRAWN = "The round was stopped, because some of its images were deleted; start it again."
WITHDRAWAL_SECONDS = 60


def prepare(
    state: State,
    kind: Kind,
    settings: Settings,
    material: Iterable[Sample] = (),
    parent: int | None = None,
    started: float | None = None,
) -> RoundFolder:
    """Writes a job and its samples. The parent is the live generation unless one is named."""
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


def store(state: State, db: Connection) -> RoundResult:
    """Installs an accepted candidate, renews the replay buffer, records the outcome, and commits."""
    if is_withdrawn(state):
        raise StoppedError(WITHDRAWN)
    folder = RoundFolder(state.round)
    kind, outcome = folder.job().kind, folder.outcome()
    new = generations.install(state, db, folder.candidate, kind, outcome.reason) if outcome.accepted else None
    if kind == "round":
        facts.add(db, Fact.ROUNDS, 1)
        if outcome.accepted:
            samples.keep_after_round(db, folder.samples(), outcome.kept)
        events.record(
            db, "round_accepted" if outcome.accepted else "round_rejected", generation=new, reason=outcome.reason
        )
    live = generations.update_live(db)
    db.commit()
    shutil.rmtree(state.round)
    return RoundResult(outcome.accepted, live if new is None else new, outcome.reason, outcome.measures)


def discard(state: State) -> None:
    """Removes what an unfinished job left, except the trainer's log."""
    folder = RoundFolder(state.round)
    shutil.rmtree(folder.candidate, ignore_errors=True)
    for path in (folder.samples_file, folder.evidence):
        with contextlib.suppress(OSError):
            path.unlink()


def is_withdrawn(state: State) -> bool:
    return RoundFolder(state.round).withdrawn.exists()


def withdraw(state: State, selection: Selection) -> None:
    """Returns once the round folder holds no selected image. A round that has one is stopped, whoever runs it."""
    folder, deadline = RoundFolder(state.round), time.monotonic() + WITHDRAWAL_SECONDS
    with contextlib.suppress(FileNotFoundError):  # its owner has cleared it meanwhile
        while folder.samples_file.exists():
            if state.try_round_lock():  # a job that was killed left it
                discard(state)
                state.round_lock.release()
                return
            # The job's file is written after the last sample.
            if folder.job_file.exists() and not folder.withdrawn.exists():
                if not any(_is_selected(sample, selection) for sample in folder.samples()):
                    return
                folder.withdrawn.touch()
            if time.monotonic() > deadline:
                raise UserError(f"A round keeps copies of the images in {folder.path}; stop it, and delete again.")
            time.sleep(0.05)


def _is_selected(sample: Sample, selection: Selection) -> bool:
    if sample.time is None:  # it may be from the range
        return selection.stream in (None, sample.stream)
    return selection.holds(sample.stream, sample.time)
