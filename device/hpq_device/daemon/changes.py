"""The changes that commands and routes can make to a state folder. `inbox.submit` gets one applied.

Each returns its answer to the sender, and its effect on what a running daemon holds in memory.
"""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from hpq_device.jobs import retirement, rounds
from hpq_device.models import health
from hpq_device.records import RoundResult, Selection
from hpq_device.search.crops import Crop
from hpq_device.store import database, deletion, generations, refresh, watches
from hpq_device.store.database import Connection
from hpq_device.store.deletion import DeletionProgress
from hpq_device.store.entries import Entry
from hpq_device.store.folder import State
from hpq_edge.errors import UserError
from hpq_edge.images import to_jpeg

Answer = TypeVar("Answer", covariant=True)


@dataclass(frozen=True)
class SelectionDeleted:
    """The effect of a deletion. `cut_streams` are those that lost frames."""

    selection: Selection
    cut_streams: frozenset[str]


@dataclass(frozen=True)
class SamplesChanged:
    """The effect of a round, which takes samples out of the pool."""


@dataclass(frozen=True)
class WatchesChanged:
    """The effect of adding or removing a watch."""


# A change of the live generation is no effect, since the daemon looks for that at every turn.
Effect = SelectionDeleted | SamplesChanged | WatchesChanged


@dataclass(frozen=True)
class Applied(Generic[Answer]):
    """What applying a change gives."""

    answer: Answer
    effect: Effect | None = None


class Change(Protocol[Answer]):
    """A request to write. Add a new kind to `AnyChange` too."""

    def apply(self, state: State, db: Connection) -> Applied[Answer]:
        """Called by the folder's writer, which commits afterwards. The inbox decodes the answer by this annotation."""


class StoreRound(Struct, tag=True):
    """Stores the outcome in the round folder. The sender holds the round lock."""

    def apply(self, state: State, db: Connection) -> Applied[RoundResult]:
        return Applied(rounds.store(state, db), SamplesChanged())


class Retire(Struct, tag=True):
    """Retires generations. The sender holds the round lock, and has built their bridge."""

    generations: list[int]

    def apply(self, state: State, db: Connection) -> Applied[None]:
        retirement.retire(state, db, self.generations)
        return Applied(None)


class StoreRefresh(Struct, tag=True):
    """Stores a step of the refresh. The sender holds the round lock."""

    step: refresh.Step
    derived: dict[int, Entry]

    def apply(self, state: State, db: Connection) -> Applied[None]:
        refresh.store(db, self.step, self.derived)
        return Applied(None)


class Pin(Struct, tag=True):
    """Pins a generation, or with None lifts the pin. Answers with the live generation."""

    generation: int | None

    def apply(self, state: State, db: Connection) -> Applied[int]:
        if self.generation is not None:
            if problem := health.damage(generations.whole_folder_of(state, self.generation)):
                raise UserError(problem)
            generations.set_kept(db, self.generation, "whole")  # a damaged one may have been restored
        return Applied(generations.pin(db, self.generation))


class FallBack(Struct, tag=True):
    """Replaces a live generation that is damaged."""

    def apply(self, state: State, db: Connection) -> Applied[None]:
        health.fall_back(state, db)
        return Applied(None)


class DeleteStep(Struct, tag=True):
    """Takes a deletion one short step further."""

    selection: Selection
    progress: DeletionProgress

    def apply(self, state: State, db: Connection) -> Applied[DeletionProgress]:
        progress = deletion.step(db, self.selection, self.progress)
        return Applied(progress, SelectionDeleted(self.selection, progress.streams))


class EraseLog(Struct, tag=True):
    """Erases the copies of deleted rows that the database's log holds. Answers False while a reader prevents it."""

    def apply(self, state: State, db: Connection) -> Applied[bool]:
        return Applied(database.empty_log(db))


class PutWatch(Struct, tag=True):
    """Stores a watch, in place of any of that name."""

    name: str
    examples: dict[str, list[bytes]]  # JPEGs, by stream

    @classmethod
    def of(cls, name: str, cropped_examples: list[tuple[Crop, list[np.ndarray]]]) -> "PutWatch":
        """Takes the examples once for each of the streams' crops."""
        examples: dict[str, list[bytes]] = {}
        for crop, images in cropped_examples:
            watches.check(name, len(images))
            streams = crop.streams if crop.region and crop.streams else [watches.ANY_STREAM]
            jpegs = list(map(to_jpeg, images))
            for stream in streams:
                examples[stream] = jpegs
        return cls(name, examples)

    def apply(self, state: State, db: Connection) -> Applied[None]:
        watches.put(db, self.name, self.examples)
        return Applied(None, WatchesChanged())


class RemoveWatch(Struct, tag=True):
    """Removes a watch and its examples."""

    name: str

    def apply(self, state: State, db: Connection) -> Applied[None]:
        watches.remove(db, self.name)
        return Applied(None, WatchesChanged())


AnyChange = StoreRound | Retire | StoreRefresh | Pin | FallBack | DeleteStep | EraseLog | PutWatch | RemoveWatch
