"""The part of a picture that is cut out before scaling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hpq_edge.errors import UserError

_LENGTH = r" {0,2}([0-9]{1,6}(?:\.[0-9]{1,6})?%|[0-9]{1,6}) {0,2}"
PATTERN = f"{_LENGTH}[xX\u00d7]{_LENGTH}[+ ]{_LENGTH}[+ ]{_LENGTH}"  # a URL turns + into a space
_GEOMETRY = re.compile(PATTERN)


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
            for length, whole in zip(_GEOMETRY.findall(self.text)[0], (width, height) * 2, strict=True)
        )
        right, bottom = min(left + across, width), min(top + down, height)
        if min(right - left, bottom - top) < 2:
            raise UserError(f"The region {self.text} holds nothing of a picture of {width}x{height}; correct it.")
        return left, top, right, bottom


def named_regions(texts: Iterable[str]) -> dict[str, Region]:
    """Reads each [NAME=]REGION. The name is empty for a region of every stream."""
    return {name.strip(): Region(geometry) for name, _, geometry in (text.rpartition("=") for text in texts)}


def region_of(stream: str, regions: dict[str, Region]) -> Region | None:
    return regions.get(stream, regions.get(""))
