"""Cuts a range of time out of a block, to the frame, and keeps the rest as it was."""

import itertools

import numpy as np

from hpq_device.records import Selection
from hpq_device.store import blocks, entries, facts, thumbnails
from hpq_device.store.blocks import Block, OpenBlock
from hpq_device.store.database import Connection
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact

# A frame counts by its nearest millisecond, so a range reaches almost half of one past each of its bounds.
REACH = 0.49
FLOAT_ERROR = 0.01  # in milliseconds; more than a Unix time loses in a float


def frames_in(block: Block, selection: Selection) -> int:
    firsts, ends = _selected(block, selection)
    return int((ends - firsts).sum())


def cut(db: Connection, block: Block, selection: Selection) -> int:
    """Returns how many frames went. A thumbnail shows its moment's first frame, and goes with that."""
    firsts, ends = _selected(block, selection)
    frames = int((ends - firsts).sum())
    if not frames:
        return 0
    loses_first_frame = (firsts == 0) & (ends > 0)
    thumbnails.remove(db, itertools.compress(block.moment_ids, loses_first_frame[block.starts]))
    remains = _remains(db, block, firsts, ends)
    blocks.remove(db, block.first_id)
    for part in remains:
        part.save(db)
    return frames


def _selected(block: Block, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Within each run, the first selected frame and the one after the last. They are equal if there is none."""
    details = block.details
    lengths = np.diff(details.frames)
    # A period of almost nothing makes a run of one instant fall wholly on one side of a bound.
    periods = np.maximum((details.last_milliseconds - details.milliseconds) / np.maximum(lengths - 1, 1), 1e-9)
    since = np.ceil(selection.since * 1000 - FLOAT_ERROR) - REACH
    end = np.floor(selection.end * 1000 + FLOAT_ERROR) + REACH
    firsts = np.ceil((since - details.milliseconds) / periods).clip(0, lengths)
    ends = (np.floor((end - details.milliseconds) / periods) + 1).clip(0, lengths)
    return firsts.astype(int), np.maximum(firsts, ends).astype(int)


def _remains(db: Connection, block: Block, firsts: np.ndarray, ends: np.ndarray) -> list[OpenBlock]:
    """The blocks that hold what stays: the frames before the range, and those after it."""
    lengths = np.diff(block.details.frames)
    its_entries = entries.of_block(db, block.first_id)
    parts: list[OpenBlock] = []
    open_part: OpenBlock | None = None
    for run in np.flatnonzero(ends - firsts < lengths).tolist():
        first, end, length = int(firsts[run]), int(ends[run]), int(lengths[run])
        run_id, run_frame = int(block.details.ids[run]), int(block.details.frames[run])
        entry = its_entries[block.moment_of(run)]
        if first == end:
            start, stop = 0, length
        elif first == 0:
            start, stop = end, length
        else:
            start, stop = 0, first
        if open_part is None or open_part.first_frame + sum(open_part.lengths) != run_frame + start:
            open_part = OpenBlock(block.stream, block.generation, run_frame + start, block.split_from)
            parts.append(open_part)
        _copy_run(block, run, start, stop, run_id, entry, open_part)
        if 0 < first < end < length:
            # The run is split, so it needs a second id. Ids rise within a block, so that half is a block by itself.
            second_half = OpenBlock(block.stream, block.generation, run_frame + end, block.split_from or run_id)
            _copy_run(block, run, end, length, _new_id(db), entry, second_half)
            parts.append(second_half)
    return parts


def _copy_run(block: Block, run: int, start: int, stop: int, run_id: int, entry: Entry, part: OpenBlock) -> None:
    """Appends the run's frames from `start` up to `stop`. `entry` is its moment's."""
    details, moment = block.details, block.moment_of(run)
    if not part.ids or block.starts[moment] == run:
        part.begin_moment(entry, details.sources[moment])
    steps = max(1, int(details.frames[run + 1] - details.frames[run]) - 1)
    period = int(details.last_milliseconds[run] - details.milliseconds[run]) / steps
    began, ended = (int(details.milliseconds[run]) + round(frame * period) for frame in (start, stop - 1))
    part.add_run(run_id, block.packed_codes[run].tobytes(), began, stop - start, ended - began)


def _new_id(db: Connection) -> int:
    facts.add(db, Fact.LAST_ID, 1)
    return facts.count(db, Fact.LAST_ID)
