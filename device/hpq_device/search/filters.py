"""Applies a selection to one segment."""

from collections.abc import Collection

import numpy as np

from hpq_device.records import Selection
from hpq_device.search.segment import Segment
from hpq_device.store import blocks, entries, scenes
from hpq_device.store.database import Connection


class SegmentFilter:
    """Says which of a segment's moments are selected: those that overlap the range, and begin in the scene.

    Most rows are decided by their headers. A block is opened only if it straddles a bound and has a candidate in it.
    """

    def __init__(
        self,
        db: Connection,
        selection: Selection,
        streams: Collection[str] | None,
        segment: Segment,
    ) -> None:
        """With `streams`, a moment must be of one of them too."""
        self._db = db
        self._selection = selection
        self._segment = segment
        self._masks: dict[int, np.ndarray] = {}
        headers = segment.headers
        # For each row, whether any of its moments may be selected, and if so whether all are.
        self.any_selected = segment.is_present & (headers["latest"] >= selection.since)
        self.any_selected &= headers["earliest"] <= selection.end
        self._all_selected = (headers["earliest"] >= selection.since) & (headers["latest"] <= selection.end)
        if selection.stream is not None:
            self.any_selected &= headers["stream"] == selection.stream
        if streams is not None:
            self.any_selected &= np.isin(headers["stream"], list(streams))
        if selection.scene is not None:
            self._select_scene(selection.scene)

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        rows, positions = self._segment.descriptors.locate(moments)
        passes = self.any_selected[rows]
        for row in np.unique(rows[passes & ~self._all_selected[rows]]).tolist():
            members = rows == row
            passes[members] = self._mask(row)[positions[members]]
        return passes

    def _select_scene(self, scene: int) -> None:
        headers, stream = self._segment.headers, scenes.stream_of(self._db, scene)
        stretches = scenes.stretches(self._db, stream)
        self._stretch_starts = np.array([-1, *(stretch.frame for stretch in stretches)])
        self._shows_scene = np.array([False, *(stretch.scene == scene for stretch in stretches)])
        first, last = self._stretch_of(headers["first_frame"]), self._stretch_of(headers["last_frame"])
        shown_through = self._shows_scene.cumsum()
        shown_before = shown_through - self._shows_scene
        self.any_selected &= (headers["stream"] == stream) & (shown_through[last] > shown_before[first])
        self._all_selected &= first == last

    def _stretch_of(self, frames: np.ndarray) -> np.ndarray:
        return self._stretch_starts.searchsorted(frames, "right") - 1

    def _mask(self, row: int) -> np.ndarray:
        """Whether each moment of that row of the segment is selected."""
        if row not in self._masks:
            header = self._segment.headers[row]
            block = blocks.load(self._db, int(header["block"]))
            details, selection = block.details, self._selection
            overlaps = (details.last_milliseconds / 1000 >= selection.since) & (
                details.milliseconds / 1000 <= selection.end
            )
            mask = np.logical_or.reduceat(overlaps, block.starts)
            if selection.scene is not None:
                mask &= self._shows_scene[self._stretch_of(details.frames[block.starts])]
            self._masks[row] = mask[entries.places_of(self._db, int(header["id"]))]
        return self._masks[row]
