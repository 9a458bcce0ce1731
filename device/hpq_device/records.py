"""The typed records that pass between the device's parts. The structs are the very ones that the API serves."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from hpq_edge.errors import UserError

if TYPE_CHECKING:  # `status` and the client start faster without it
    import numpy as np

Condition = Literal["opening", "reading", "watching", "waiting", "stalled", "ended", "failed", "closed"]
DOWN: tuple[Condition, ...] = ("waiting", "stalled", "failed")
REST_OF_SECOND = 0.9995  # times are kept to the millisecond, and any later one rounds to the next second


class Frame(NamedTuple):
    """One picture from a stream."""

    pixels: "np.ndarray"  # uint8 RGB, at the encoder's size
    time: float  # of capture
    source: str
    position: int  # within its file or connection
    is_photo: bool = False  # an image file, not part of a video
    is_repeat: bool = False  # nothing moved, so these are an earlier frame's pixels
    whole_size: tuple[int, int] = (0, 0)  # the upright picture's width and height, before any cut or scaling

    @property
    def title(self) -> str:
        """What a command calls it."""
        return self.source if self.is_photo else f"{self.source} frame {self.position}"


class FileVersion(NamedTuple):
    """What the file system says of a file. It changes whenever the file does."""

    inode: int
    size: int
    modified: int  # nanoseconds

    @property
    def size_and_time(self) -> tuple[int, int]:
        """The part that stays when a disk is mounted again, which can change inodes."""
        return self.size, self.modified


class FileProgress(NamedTuple):
    """How much of a file has been read."""

    frames: int = 0
    finished: bool = False
    start: float | None = None  # the time of its first frame, so that a file which grows keeps one clock
    newest: tuple[int, ...] = ()  # its last few frames, in milliseconds after the start


class KnownFile(NamedTuple):
    """A file that a stream has read, with all by which it is known again."""

    stream: str
    path: str
    version: FileVersion
    content: bytes  # a hash
    middle: bytes | None  # a hash of a video's middle, which stays when the video grows
    progress: FileProgress = FileProgress()


class Selection(Struct, frozen=True):
    """A stream, a scene and a range of time, each optional. Whatever overlaps the range is selected."""

    stream: str | None = None
    scene: int | None = None
    since: float = -math.inf
    until: float = math.inf  # a whole number includes all of its second

    def __post_init__(self) -> None:
        if not self.since <= self.end:
            raise UserError("`since` is later than `until`; swap them.")

    @property
    def end(self) -> float:
        """The last instant that is selected."""
        return self.until + REST_OF_SECOND if self.until % 1 == 0 else self.until

    @property
    def is_timed(self) -> bool:
        return self.since > -math.inf or self.until < math.inf

    def holds(self, stream: str | None, time: float) -> bool:
        """Whether a picture of that stream and time is selected, whatever its scene."""
        return self.stream in (None, stream) and self.since <= round(time, 3) <= self.end


class Span(Struct):
    """Consecutive frames of one stream, which one generation encoded."""

    id: int
    stream: str
    frame: int
    last_frame: int
    time: float
    last_time: float
    generation: int


class Run(Span):
    """Consecutive frames with one code."""

    code: list[int]


class Item(Span):
    """What is listed, searched, shown and deleted. A moment is consecutive runs that look alike."""

    source: str
    kind: Literal["moment"]


class Hit(Item):
    """An item that a search found. `match` says whether it shows the same thing as the query."""

    similarity: float  # 0 to 1, on one scale for all queries
    match: bool
    distance: float  # 1 less the similarity, before that is rounded and held at 0


class CodePage(Struct):
    """Some runs in order of id. `evicted` says that ids up to `next` were dropped for space, or deleted."""

    codes: list[Run]
    next: int
    evicted: bool


class Deleted(Struct, frozen=True):
    """How many frames and training images a deletion took, or would take."""

    frames: int = 0
    images: int = 0


class Event(Struct):
    """An entry of the event log. `text` says it in a sentence."""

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


class Generation(Struct):
    """A numbered model. A `bridged` one has retired: only its codes are kept."""

    generation: int
    live: bool
    pinned: bool
    precision: str | None
    kept: Literal["whole", "bridged", "damaged"]
    origin: str
    time: float
    reason: str


class RoundResult(Struct, frozen=True):
    """How a round ended."""

    accepted: bool
    generation: int  # the new one, or after a refusal the one that stays live
    reason: str
    measures: dict[str, float] = {}


class Watch(Struct):
    """A watch, with the streams that look like it now."""

    name: str
    examples: int
    matching: list[str]


class Training(Struct, frozen=True):
    """The stage that a background job is in, and the share of that stage which is done."""

    stage: str
    done: float


class StreamActivity(Struct, frozen=True):
    """What a running daemon knows of a stream."""

    condition: Condition = "closed"
    skipped: int = 0  # files that were passed over since the daemon started
    problem: str | None = None


class Activity(Struct, frozen=True):
    """What a running daemon is doing. `problem` is None while it is healthy."""

    url: str | None = None
    training: Training | None = None
    streams: dict[str, StreamActivity] = {}
    problem: str | None = None


class Stream(Struct):
    """A stream in the status."""

    name: str
    source: str
    frames: int
    condition: Condition
    skipped: int
    problem: str | None


class Budget(Struct):
    """The archive's budget, and how far back a full archive will reach at the streams' recent rates."""

    bytes: int
    used: int
    code_days: float | None  # frames can be found
    picture_days: float | None  # every moment has its picture; before that, ever fewer do


class Status(Struct):
    """What a state folder holds, and what its daemon is doing."""

    frames: int
    dropped: int
    deleted: int
    generation: int | None
    scenes: int
    rounds: int
    replay: dict[str, int]
    pool: int
    provider: str | None
    bytes: int
    budget: Budget
    running: bool
    url: str | None
    training: Training | None
    problem: str | None
    streams: list[Stream]


class Stretch(Struct):
    """The frame at which a stream entered a scene."""

    frame: int
    scene: int


class Swap(Struct):
    """The frame from which a generation encoded a stream."""

    frame: int
    generation: int


class Timeline(Struct):
    """Where a stream's latest scenes and generations began."""

    stream: str
    frames: int
    scenes: list[Stretch]
    generations: list[Swap]


class Sample(Struct):
    """An image of the replay buffer."""

    id: int
    scene: int
    difficulty: float


class Replay(Struct):
    """Some images from each stratum of the replay buffer."""

    easy: list[Sample]
    medium: list[Sample]
    hard: list[Sample]


class Codebooks(Struct):
    """A generation's codewords, time coordinate first, and each codebook's curvature as the positive c."""

    codewords: list[list[list[float]]]
    curvatures: list[float]


class Exemplar(Struct):
    """The share of the training images that a codeword is nearest to, and the most typical of them."""

    share: float
    samples: list[int]
