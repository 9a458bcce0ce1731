"""The cluster's side of a remote round, and the form in which a round travels there and back."""

import tempfile
from pathlib import Path

import msgspec

from hpq_edge import bundle
from hpq_edge.job import RoundFolder

GENERATION_FILES = (
    bundle.ENCODER,
    bundle.MANIFEST,
    bundle.HEAD,
    bundle.CODEBOOKS,
    bundle.WEIGHTS,
    bundle.MEMORY,
    *bundle.DESCRIBER_FILES,
)
Files = dict[str, bytes]  # a generation's, by name
Request = tuple[bytes, bytes, Files]  # the job, its samples and the parent generation
Reply = tuple[bytes, bytes, Files]  # the outcome, the gate's evidence and the candidate


class RemoteRound:
    """Runs a round on the cluster, as a Ray actor that ends with its device's connection."""

    def __init__(self) -> None:
        self.latest_progress = ("starting on the cluster", 0.0)

    def progress(self) -> tuple[str, float]:
        """Return the current stage, and the share of it that is done. It is called while `run` runs."""
        return self.latest_progress

    def run(self, job: bytes, samples: bytes, parent: Files) -> Reply:
        """Rebuild the round's folder from a `Request`, and run it."""
        from hpq_export.jobs import run_job  # the device imports this module too, and must not load torch

        with tempfile.TemporaryDirectory() as scratch:
            folder = RoundFolder(Path(scratch))
            write_files(folder.path / "parent", parent)
            folder.job_file.write_bytes(job)
            folder.write_job(msgspec.structs.replace(folder.job(), parent=str(folder.path / "parent")))
            folder.samples_file.write_bytes(samples)
            outcome = run_job(folder, self._note_progress)
            evidence = folder.evidence.read_bytes() if outcome.accepted else b""
            return msgspec.json.encode(outcome), evidence, read_files(folder.candidate)

    def _note_progress(self, stage: str, done: float) -> None:
        self.latest_progress = (stage, done)


def read_files(generation: Path) -> Files:
    """Return those of a generation's files that its folder has."""
    return {name: (generation / name).read_bytes() for name in GENERATION_FILES if (generation / name).exists()}


def write_files(generation: Path, files: Files) -> None:
    """Make a generation's folder. Other names than a generation's are ignored, as they come from another machine."""
    generation.mkdir()
    for name in GENERATION_FILES:
        if name in files:
            (generation / name).write_bytes(files[name])
