"""From a decoded picture to upright RGB at the encoder's size, inside FFmpeg."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from hpq_edge.regions import Region


class Scaler:
    def __init__(self, size: int, turns: int, region: Region | None) -> None:
        """`turns` are the quarter turns anticlockwise that make the picture upright."""
        self.size, self.turns, self.region = size, turns % 4, region
        self._scaler, self._colourer = VideoReformatter(), VideoReformatter()
        self._shape: tuple[int, int, str] | None = None

    def __call__(self, picture: av.VideoFrame) -> np.ndarray:
        if self.region:
            picture = self._cropped(picture, self.region)
        # Scaling first and converting the small picture takes under half the time of doing both at once.
        planar = None if picture.format.is_planar and not picture.format.has_palette else "rgb24"
        small = self._scaler.reformat(picture, self.size, self.size, planar, threads=1)
        pixels = self._colourer.reformat(small, format="rgb24", threads=1).to_ndarray()
        return np.rot90(pixels, self.turns) if self.turns else pixels

    def _cropped(self, picture: av.VideoFrame, region: Region) -> av.VideoFrame:
        if self._shape != (shape := (picture.width, picture.height, picture.format.name)):
            width, height = shape[1::-1] if self.turns % 2 else shape[:2]
            left, top, right, bottom = region.box(width, height)
            for _ in range(self.turns):  # back to the picture as it is stored
                left, top, right, bottom, width, height = height - bottom, left, height - top, right, height, width
            self._shape, self._graph = shape, av.filter.Graph()
            self._graph.link_nodes(
                self._graph.add_buffer(None, *shape[:2], picture.format, time_base=picture.time_base),
                self._graph.add("crop", f"{right - left}:{bottom - top}:{left}:{top}:exact=1"),
                self._graph.add("buffersink"),
            ).configure()
        self._graph.vpush(picture)
        return self._graph.vpull()
