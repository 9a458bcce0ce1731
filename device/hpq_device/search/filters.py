"""Applies a selection to one segment."""

from collections.abc import Collection

import numpy as np

from hpq_device.records import Selection
from hpq_device.search.segment import Segment
from hpq_device.store import blocks, scenes
from hpq_device.store.database import Connection


class SegmentFilter:
    """Says which of a segment's moments are selected: those that overlap the range, and begin in the scene.

    Most blocks are decided by their headers. One is opened only if it straddles a bound and has a candidate in it.
    """

    def __init__(
        self,
        db: Connection,
        selection: Selection,
        streams: Collection[str] | None,
        segment: Segment,
        evicted_through: int,
    ) -> None:
        """With `streams`, a moment must be of one of them too."""
        self._db = db
        self._selection = selection
        self._segment = segment
        self._masks: dict[int, np.ndarray] = {}
        headers = segment.headers
        # For each block, whether any of its moments may be selected, and if so whether all are.
        self.any_selected = (headers["last_id"] > evicted_through) & (headers["latest"] >= selection.since)
        self.any_selected &= headers["earliest"] <= selection.end
        self._all_selected = (headers["earliest"] >= selection.since) & (headers["latest"] <= selection.end)
        if selection.stream is not None:
            self.any_selected &= headers["stream"] == selection.stream
        if streams is not None:
            self.any_selected &= np.isin(headers["stream"], list(streams))
        if selection.scene is not None:
            self._select_scene(selection.scene)

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        in_block, places = self._segment.signatures.locate(moments)
        passes = self.any_selected[in_block]
        for block in np.unique(in_block[passes & ~self._all_selected[in_block]]).tolist():
            members = in_block == block
            passes[members] = self._mask(block)[places[members]]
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

    def _mask(self, place: int) -> np.ndarray:
        """Whether each moment of the segment's block at that place is selected."""
        if place not in self._masks:
            block = blocks.load(self._db, int(self._segment.headers["first_id"][place]))
            details, selection = block.details, self._selection
            overlaps = (details.last_milliseconds / 1000 >= selection.since) & (
                details.milliseconds / 1000 <= selection.end
            )
            mask = np.logical_or.reduceat(overlaps, block.starts)
            if selection.scene is not None:
                mask &= self._shows_scene[self._stretch_of(details.frames[block.starts])]
            self._masks[place] = mask
        return self._masks[place]
