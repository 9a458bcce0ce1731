"""Hands a round to a Ray cluster, and gates what comes back. The device's side never imports torch."""

import contextlib
import functools
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors.numpy import load

from hpq_edge import bundle
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import STRATA, Outcome, Progress, RoundFolder
from hpq_edge.learn import gate
from hpq_edge.runtime import CPU, gpu_present

GENERATION_FILES = (bundle.ENCODER, bundle.MANIFEST, bundle.HEAD, bundle.CODEBOOKS, bundle.WEIGHTS, bundle.MEMORY)
Files = dict[str, bytes]


class RemoteRound:
    """Runs on the cluster, as an actor that ends with its device's connection."""

    def __init__(self) -> None:
        self.stage = ("starting on the cluster", 0.0)

    def progress(self) -> tuple[str, float]:
        return self.stage

    def run(self, job: bytes, samples: bytes, parent: Files) -> tuple[bytes, bytes, Files]:
        from hpq_export.jobs import run_job

        with tempfile.TemporaryDirectory() as scratch:
            folder = RoundFolder(Path(scratch))
            _write(folder.path / "parent", parent)
            folder.job_file.write_bytes(job)
            folder.write_job(msgspec.structs.replace(folder.job(), parent=str(folder.path / "parent")))
            folder.samples_file.write_bytes(samples)
            outcome = run_job(folder, lambda *stage: setattr(self, "stage", stage))
            evidence = folder.evidence.read_bytes() if outcome.accepted else b""
            return msgspec.json.encode(outcome), evidence, _read(folder.candidate)


def run_on_cluster(folder: RoundFolder, progress: Progress) -> None:
    job = folder.job()
    live = Encoder(parent := Path(job.parent or ""))
    # The precision must suit this machine, not the cluster's, and the budget cannot use this machine's clock.
    job = msgspec.structs.replace(
        job, started=None, for_cpu=live.provider == CPU and not (live.manifest.precision == "int8" and gpu_present())
    )
    inputs = msgspec.json.encode(job), folder.samples_file.read_bytes(), _read(parent)
    answer, evidence, candidate = _call(job.training.trainer, inputs, progress)
    outcome = msgspec.json.decode(answer, type=Outcome)
    if outcome.accepted:
        _write(folder.candidate, candidate)
        verdict = _judge(folder, live, load(evidence), outcome, progress)
        if job.training.gate:
            measures = {**outcome.measures, **verdict.measures}
            outcome = msgspec.structs.replace(
                outcome, accepted=verdict.accepted, reason=verdict.reason, measures=measures
            )
    folder.write_outcome(outcome)


def _call(address: str, inputs: tuple, progress: Progress) -> tuple[bytes, bytes, Files]:
    try:
        import ray
    except ImportError as error:
        raise UserError("A cluster needs Ray; install hpq-edge with the extra [ray], here and there.") from error
    progress("waiting for the cluster", 0)
    try:
        with _connected(
            functools.partial(ray.init, address, logging_level=logging.ERROR, log_to_driver=False), ray.shutdown
        ):
            gpus = min(1, int(ray.cluster_resources().get("GPU", 0)))
            # With no GPU to queue for, a round queues for cores, so that many devices do not crowd one machine.
            cores = 1 if gpus else min(4, int(max(node["Resources"].get("CPU", 1) for node in ray.nodes())))
            actor: Any = ray.remote(RemoteRound).options(num_gpus=gpus, num_cpus=cores, max_concurrency=2).remote()
            result, stage = actor.run.remote(*inputs), actor.progress.remote()
            while not ray.wait([result], timeout=0.5)[0]:
                if ray.wait([stage], timeout=0)[0]:
                    progress(*ray.get(stage))
                    stage = actor.progress.remote()
            return ray.get(result)
    except Exception as error:  # Ray's, gRPC's and the round's own share no narrower base
        raise UserError(
            f"The cluster at {address} failed ({_cause_of(error)}); it needs the same Python, Ray and hpq-edge."
        ) from error


def _cause_of(error: Exception) -> str:
    """One line from an error of Ray's, which may hold a whole traceback."""
    text = str(getattr(error, "cause", error)).strip() or type(error).__name__
    # A mismatch lists the cluster's versions and then ours, over several lines.
    start = text.find("Version mismatch")
    return " ".join(text[start:].split())[:400] if start >= 0 else text.splitlines()[-1][:200]


def _connected(connect: Callable[[], Any], disconnect: Callable[[], None]) -> Any:
    """A cluster that has only just started, or is busy, can drop a connection that it would take a moment later."""
    for _ in range(2):
        with contextlib.suppress(ConnectionError):
            return connect()
        disconnect()
        time.sleep(2)
    return connect()


def _judge(folder: RoundFolder, live: Encoder, evidence: dict, outcome: Outcome, progress: Progress) -> gate.Verdict:
    """Runs both generations here. The cluster says only which samples it held out, and what its teacher saw."""
    samples, candidate = list(folder.samples()), Encoder(folder.candidate)
    if not all(0 <= kept.index < len(samples) and kept.stratum in STRATA for kept in outcome.kept):
        raise UserError("The cluster's answer does not fit this round; it needs the same hpq-edge.")
    parts: list[list] = [[], []]
    for start in range(0, len(order := evidence["order"]), 128):
        progress("checking the candidate", start / len(order))
        for encoder, own in zip((candidate, live), parts, strict=True):
            own.append(
                encoder.encode([read_image(samples[n].image, encoder.size).pixels for n in order[start : start + 128]])
            )
    new, old = (gate.Seen(np.vstack([p.features for p in own]), np.vstack([p.table for p in own])) for own in parts)
    return gate.judge(new, old, gate.reference_of(old.features, evidence.get("taught")), evidence["queries"])


def _read(folder: Path) -> Files:
    return {name: (folder / name).read_bytes() for name in GENERATION_FILES if (folder / name).exists()}


def _write(folder: Path, files: Files) -> None:
    folder.mkdir()
    for name in files.keys() & GENERATION_FILES:
        (folder / name).write_bytes(files[name])
