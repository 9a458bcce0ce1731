"""From a decoded picture to upright RGB at the encoder's size, inside FFmpeg."""

from fractions import Fraction

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from hpq_edge.regions import Region

SPARE_ROWS = 2  # rows are passed over while this multiple of the encoder's size is left
HDR_TRANSFERS = (16, 18)  # PQ and HLG, in FFmpeg's numbering
BT709 = 1


class Scaler:
    """One video's way from its decoded pictures to the encoder's pixels."""

    def __init__(self, size: int, turns: int, region: Region | None) -> None:
        """`turns` are the quarter turns anticlockwise that make the picture upright."""
        self.size = size
        self.turns = turns % 4
        self.region = region
        # One for each step, since each keeps the set-up of its last conversion.
        self._scaler, self._colourer, self._sampler = VideoReformatter(), VideoReformatter(), VideoReformatter()
        self._shape: tuple[int, int, str] | None = None
        self._graph: av.filter.Graph | None = None
        self.whole_size = (0, 0)  # of the upright picture

    def trimmed(self, picture: av.VideoFrame) -> av.VideoFrame:
        """The picture cut to the region and thinned, as the other methods take it."""
        shape = (picture.width, picture.height, picture.format.name)
        if shape != self._shape:
            self._shape = shape
            self.whole_size = (picture.height, picture.width) if self.turns % 2 else (picture.width, picture.height)
            self._graph = self._trimming(picture)
        if self._graph:
            self._graph.vpush(picture)
            picture = self._graph.vpull()
        return picture

    def sampled(self, picture: av.VideoFrame, side: int) -> np.ndarray:
        """Single pixels on a grid, not turned."""
        return self._sampler.reformat(picture, side, side, "rgb24", interpolation="POINT", threads=1).to_ndarray()

    def scaled(self, picture: av.VideoFrame) -> np.ndarray:
        """Upright RGB at the encoder's size."""
        # Scaling first and converting the small picture takes under half the time of doing both at once.
        planar = None if picture.format.is_planar and not picture.format.has_palette else "rgb24"
        small = self._scaler.reformat(picture, self.size, self.size, planar, threads=1)
        target = BT709 if picture.color_trc in HDR_TRANSFERS else None  # FFmpeg then maps the tones
        pixels = self._colourer.reformat(
            small, format="rgb24", dst_color_trc=target, dst_color_primaries=target, threads=1
        ).to_ndarray()
        return np.rot90(pixels, self.turns) if self.turns else pixels

    def _trimming(self, picture: av.VideoFrame) -> av.filter.Graph | None:
        """The filters that cut the region out and drop rows, which makes a large picture much quicker to scale."""
        filters = []
        rows = picture.height
        if self.region:
            width, height = self.whole_size
            left, top, right, bottom = self.region.box(width, height)
            for _ in range(self.turns):  # back to the picture as it is stored
                left, top, right, bottom = height - bottom, left, height - top, right
                width, height = height, width
            rows = bottom - top
            filters.append(("crop", f"{right - left}:{rows}:{left}:{top}:exact=1"))
        while rows // 2 >= SPARE_ROWS * self.size:
            rows //= 2
            # Each keeps every other row. They alternate, so that the picture does not creep upwards.
            filters.append(("field", "bottom" if len(filters) % 2 else "top"))
        if not filters:
            return None
        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_buffer(None, picture.width, picture.height, picture.format, time_base=Fraction(1, 1000))
        graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
        return graph
