"""What the routes answer. The OpenAPI description and the client are both made from these.

The records themselves are the device's. This module adds the replies that wrap them.
"""

from msgspec import Struct

from hpq_device.records import (
    Budget,
    Codebooks,
    CodePage,
    Event,
    Exemplar,
    Generation,
    Hit,
    Item,
    Replay,
    Run,
    Sample,
    Span,
    Status,
    Stream,
    Stretch,
    Swap,
    Timeline,
    Training,
    Watch,
)

__all__ = [
    "Budget",
    "CodePage",
    "Codebooks",
    "Codes",
    "Done",
    "Encoded",
    "Error",
    "Event",
    "Events",
    "Exemplar",
    "Exemplars",
    "Generation",
    "Generations",
    "Health",
    "Hit",
    "Hits",
    "Item",
    "Live",
    "Moments",
    "Replay",
    "Run",
    "Sample",
    "Span",
    "Status",
    "Stream",
    "Stretch",
    "Swap",
    "Timeline",
    "Timelines",
    "Training",
    "Watch",
    "Watches",
]


class Error(Struct):
    """The cause of a refusal, and its fix."""

    error: str


class Health(Struct, omit_defaults=True):
    """Whether the daemon is healthy, and if not, why."""

    ok: bool
    error: str = ""


class Done(Struct):
    """The request was carried out."""

    ok: bool = True


class Encoded(Struct):
    """An image's code. With several images, `code` has an entry for each."""

    generation: int
    code: list[int | list[int]]


class Hits(Struct):
    """An image's hits, the nearest first. With several images, `hits` has a list for each."""

    hits: list[Hit | list[Hit]]


class Live(Struct):
    """The generation that is live."""

    generation: int
    pinned: bool


class Codes(Struct):
    """A list of runs."""

    codes: list[Run]


class Moments(Struct):
    """A list of moments."""

    moments: list[Item]


class Events(Struct):
    """A list of events."""

    events: list[Event]


class Generations(Struct):
    """A list of generations."""

    generations: list[Generation]


class Exemplars(Struct):
    """An exemplar for each codeword of each codebook."""

    exemplars: list[list[Exemplar]]


class Timelines(Struct):
    """A timeline for each stream."""

    timelines: list[Timeline]


class Watches(Struct):
    """A list of watches."""

    watches: list[Watch]
