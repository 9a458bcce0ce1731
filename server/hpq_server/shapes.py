"""What the routes answer. The OpenAPI description and the client are both made from these."""

from typing import Literal

from msgspec import Struct


class Error(Struct):
    error: str


class Health(Struct):
    ok: bool
    error: str = ""


class Encoded(Struct):
    """With several images, `code` has an entry for each."""

    generation: int
    code: list[int | list[int]]


class Span(Struct):
    id: int
    stream: str
    frame: int
    last_frame: int
    time: float
    generation: int


class Run(Span):
    code: list[int]


class Hit(Span):
    source: str
    distance: float


class Hits(Struct):
    """With several images, `hits` has a list for each."""

    hits: list[Hit | list[Hit]]


class Codes(Struct):
    codes: list[Run]


class CodePage(Codes):
    next: int
    evicted: bool


class Moments(Struct):
    moments: list[Span]


class Event(Struct):
    id: int
    type: str
    stream: str | None
    frame: int | None
    time: float
    scene: int | None
    generation: int | None
    reason: str | None
    watch: str | None
    text: str


class Events(Struct):
    events: list[Event]


class Generation(Struct):
    generation: int
    live: bool
    pinned: bool
    precision: str | None
    kept: Literal["whole", "bridged", "damaged"]
    origin: str
    time: float
    reason: str


class Generations(Struct):
    generations: list[Generation]


class Live(Struct):
    generation: int
    pinned: bool


class Codebooks(Struct):
    codewords: list[list[list[float]]]
    curvatures: list[float]


class Exemplar(Struct):
    """The share of the training images that a codeword is nearest to, and the most typical of them."""

    share: float
    samples: list[int]


class Exemplars(Struct):
    exemplars: list[list[Exemplar]]


class Training(Struct):
    stage: str
    done: float


class Stream(Struct):
    name: str
    source: str
    frames: int
    condition: str


class Status(Struct):
    frames: int
    dropped: int
    deleted: int
    generation: int
    scenes: int
    rounds: int
    replay: dict[str, int]
    pool: int
    provider: str | None
    bytes: int
    running: bool
    url: str
    training: Training | None
    problem: str | None
    streams: list[Stream]


class Stretch(Struct):
    frame: int
    scene: int


class Swap(Struct):
    frame: int
    generation: int


class Timeline(Struct):
    stream: str
    frames: int
    scenes: list[Stretch]
    generations: list[Swap]


class Timelines(Struct):
    timelines: list[Timeline]


class Sample(Struct):
    id: int
    scene: int
    difficulty: float


class Replay(Struct):
    easy: list[Sample]
    medium: list[Sample]
    hard: list[Sample]


class Watch(Struct):
    name: str
    examples: int
    matching: list[str]


class Watches(Struct):
    watches: list[Watch]


class Done(Struct):
    ok: bool = True
