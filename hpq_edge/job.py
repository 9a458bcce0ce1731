"""A round's folder: the job and samples that go in, the outcome and candidate that come out."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgpack
import msgspec
from msgspec import Struct

from hpq_edge.files import write_whole
from hpq_edge.settings import ModelSettings, TrainingSettings

MIN_SAMPLES = 16
STRATA = ("easy", "medium", "hard")
# `first` builds generation 0; `convert` gives the parent another precision; `import` needs no trainer.
Kind = Literal["round", "first", "convert", "import"]
Progress = Callable[[str, float], None]  # a stage's name, and the share of it that is done


class Sample(Struct, frozen=True, kw_only=True):
    """An image that a round trains on."""

    image: bytes  # an image file
    scene: int
    replay: bool = False  # from the replay buffer, not the pool
    archived: bool = False  # a thumbnail from the archive. It trains, but never joins the replay buffer
    stream: str | None = None  # with the time of capture, what a deletion selects by
    time: float | None = None
    video_time: float | None = None  # only a video's frames have one: a folder's order says nothing
    id: int | None = None  # in the state folder, if it is stored there


class Job(Struct, frozen=True, kw_only=True):
    """What the trainer is asked to do."""

    kind: Kind = "round"
    model: ModelSettings
    training: TrainingSettings
    parent: str | None = None  # the folder of the generation to start from
    started: float | None = None  # by `time.monotonic`, which processes share, if the budget is already running
    for_cpu: bool | None = None  # whether the candidate will run on a CPU, if that is on another machine


class Kept(Struct, frozen=True):
    """A sample that belongs in the replay buffer from now on."""

    index: int  # among the job's samples
    stratum: str
    difficulty: float


class Outcome(Struct, frozen=True, kw_only=True):
    """The gate's verdict, and the samples that make the next replay buffer."""

    accepted: bool
    reason: str
    measures: dict[str, float] = {}
    kept: list[Kept] = []


class RoundFolder:
    """The folder through which the device and the trainer talk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.candidate, self.samples_file = path / "candidate", path / "samples.msgpack"
        self.job_file = path / "job.json"
        self.withdrawn = path / "withdrawn"  # a deletion leaves it, to stop a round that has the deleted images
        self.evidence = path / "evidence.safetensors"  # by which another machine can repeat the gate

    def write_job(self, job: Job, samples: Iterable[Sample] = ()) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with self.samples_file.open("wb") as file:
            file.writelines(msgspec.msgpack.encode(sample) for sample in samples)
        self.job_file.write_bytes(msgspec.json.encode(job))

    def job(self) -> Job:
        return msgspec.json.decode(self.job_file.read_bytes(), type=Job)

    def samples(self) -> Iterator[Sample]:
        with self.samples_file.open("rb") as file:
            for fields in msgpack.Unpacker(file):
                yield Sample(**fields)

    def write_outcome(self, outcome: Outcome) -> None:
        write_whole(self.path / "outcome.json", msgspec.json.encode(outcome))

    def finished(self) -> bool:
        return (self.path / "outcome.json").exists()

    def outcome(self) -> Outcome:
        return msgspec.json.decode((self.path / "outcome.json").read_bytes(), type=Outcome)
