"""The part of a picture that is cut out before scaling."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hpq_edge.errors import UserError

_LENGTH = r" {0,2}([0-9]{1,6}(?:\.[0-9]{1,6})?%|[0-9]{1,6}) {0,2}"
PATTERN = f"{_LENGTH}[xX\u00d7]{_LENGTH}[+ ]{_LENGTH}[+ ]{_LENGTH}"  # a URL turns + into a space
_GEOMETRY = re.compile(PATTERN)
SHAPE_TOLERANCE = 0.03  # a camera's 1920x1088 video and its 1920x1080 snapshot have one shape


@dataclass(frozen=True)
class Region:
    """WIDTHxHEIGHT+LEFT+TOP of the upright picture, each in pixels or per cent."""

    text: str

    def __post_init__(self) -> None:
        if not _GEOMETRY.fullmatch(self.text):
            raise UserError(
                f"{self.text!r} is not a region; write WIDTHxHEIGHT+LEFT+TOP, as in 400x300+100+50 or 50%x50%+25%+0."
            )

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, right and bottom in a picture of that size."""
        across, down, left, top = (
            round(float(length[:-1]) * whole / 100) if length.endswith("%") else int(length)
            for length, whole in zip(_GEOMETRY.findall(self.text)[0], (width, height, width, height), strict=True)
        )
        right, bottom = min(left + across, width), min(top + down, height)
        if min(right - left, bottom - top) < 2:
            raise UserError(f"The region {self.text} holds nothing of a picture of {width}x{height}; correct it.")
        return left, top, right, bottom


@dataclass(frozen=True)
class StreamRegion(Region):
    """A stream's region, for pictures that a user brings: it cuts whole snapshots, and leaves any other picture whole.

    A whole snapshot has the shape of the stream's frames, at any size.
    """

    frame_size: tuple[int, int] | None  # None until the stream has given a frame
    model_size: int  # thumbnails and live pictures have this size, and are cut already

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        if not self._is_snapshot(width, height):
            return 0, 0, width, height
        frame_width, frame_height = self.frame_size or (width, height)
        left, top, right, bottom = super().box(frame_width, frame_height)
        across, down = width / frame_width, height / frame_height
        return round(left * across), round(top * down), round(right * across), round(bottom * down)

    def _is_snapshot(self, width: int, height: int) -> bool:
        if (width, height) == self.frame_size:
            return True
        if width == height == self.model_size:
            return False
        frame_width, frame_height = self.frame_size or (width, height)
        try:
            left, top, right, bottom = super().box(frame_width, frame_height)
        except UserError:  # too small a picture to hold the region
            return False
        same_shape = abs(width / height * frame_height / frame_width - 1) < SHAPE_TOLERANCE
        return same_shape and (width, height) != (right - left, bottom - top)


def named_regions(texts: Iterable[str]) -> dict[str, Region]:
    """Reads each [NAME=]REGION. The name is empty for a region of every stream."""
    return {name.strip(): Region(geometry) for name, _, geometry in (text.rpartition("=") for text in texts)}


def region_of(stream: str, regions: Mapping[str, Region]) -> Region | None:
    """The stream's own region, or else the one for every stream."""
    return regions.get(stream, regions.get(""))
