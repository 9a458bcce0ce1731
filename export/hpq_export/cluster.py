"""The device's side of a remote round: hands it to a Ray cluster, and gates what comes back. It needs no torch."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import STRATA, Outcome, Progress, RoundFolder, Sample
from hpq_edge.learn import gate
from hpq_edge.learn.evidence import Evidence
from hpq_edge.runtime import CPU, gpu_present
from hpq_export.remote import RemoteRound, Reply, Request, read_files, write_files

CONNECT_RETRIES = 2  # a cluster that has just started, or is busy, can drop a connection that it would take later
RETRY_SECONDS = 2
POLL_SECONDS = 0.5  # between two reports of the round's progress
MAX_CORES = 4  # a round with no GPU queues for so many, so that many devices do not crowd one machine
IMAGES_AT_ONCE = 128  # bounds the memory of the decoded images while the gate is repeated


def run_on_cluster(folder: RoundFolder, progress: Progress) -> None:
    """Run the folder's round on the cluster that its settings name, and write the outcome."""
    job = folder.job()
    assert job.parent is not None
    parent = Path(job.parent)
    live = Encoder(parent)
    # The precision must suit this machine, not the cluster's, and the budget cannot use this machine's clock.
    job = msgspec.structs.replace(job, started=None, for_cpu=_encodes_on_cpu(live))
    request = (msgspec.json.encode(job), folder.samples_file.read_bytes(), read_files(parent))
    encoded_outcome, evidence, candidate = _call(job.training.trainer, request, progress)
    outcome = msgspec.json.decode(encoded_outcome, type=Outcome)
    if outcome.accepted:
        write_files(folder.candidate, candidate)
        verdict = _repeat_gate(folder, live, Evidence.from_bytes(evidence), outcome, progress)
        if job.training.gate:
            outcome = msgspec.structs.replace(
                outcome, accepted=verdict.accepted, reason=verdict.reason, measures=outcome.measures | verdict.measures
            )
    folder.write_outcome(outcome)


def _encodes_on_cpu(live: Encoder) -> bool:
    if live.manifest.precision == "int8" and gpu_present():
        return False  # an int8 graph always runs on the CPU, but a float one would use the GPU
    return live.provider == CPU


def _call(address: str, request: Request, progress: Progress) -> Reply:
    """Run a `RemoteRound` on the cluster, passing its progress on until it ends."""
    try:
        import ray
    except ImportError as error:
        raise UserError("A cluster needs Ray; install hpq-edge with the extra [ray], here and there.") from error
    progress("waiting for the cluster", 0)
    try:
        with _connect(ray, address):
            actor = _start_actor(ray)
            reply = actor.run.remote(*request)
            report = actor.progress.remote()
            while not _is_ready(ray, reply, POLL_SECONDS):
                if _is_ready(ray, report, 0):
                    progress(*ray.get(report))
                    report = actor.progress.remote()
            return ray.get(reply)
    except Exception as error:  # Ray's, gRPC's and the round's own share no narrower base
        raise UserError(
            f"The cluster at {address} failed ({_cause_of(error)}); it needs the same Python, Ray and hpq-edge."
        ) from error


def _connect(ray: Any, address: str) -> contextlib.AbstractContextManager:
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    for _ in range(CONNECT_RETRIES):
        with contextlib.suppress(ConnectionError):
            return ray.init(address, **options)
        ray.shutdown()
        time.sleep(RETRY_SECONDS)
    return ray.init(address, **options)


def _start_actor(ray: Any) -> Any:
    if ray.cluster_resources().get("GPU", 0) >= 1:
        resources = {"num_gpus": 1, "num_cpus": 1}
    else:
        largest_node = max(node["Resources"].get("CPU", 1) for node in ray.nodes())
        resources = {"num_gpus": 0, "num_cpus": min(MAX_CORES, int(largest_node))}
    # Two calls at once, so that `progress` answers during `run`.
    return ray.remote(RemoteRound).options(**resources, max_concurrency=2).remote()


def _is_ready(ray: Any, result: Any, timeout: float) -> bool:
    ready, _ = ray.wait([result], timeout=timeout)
    return bool(ready)


def _cause_of(error: Exception) -> str:
    """Return one line from an error of Ray's, which may hold a whole traceback."""
    text = str(getattr(error, "cause", error)).strip() or type(error).__name__
    start = text.find("Version mismatch")
    if start >= 0:  # it lists the cluster's versions and then ours, over several lines
        return " ".join(text[start:].split())[:400]
    return text.splitlines()[-1][:200]


def _repeat_gate(
    folder: RoundFolder, live: Encoder, evidence: Evidence, outcome: Outcome, progress: Progress
) -> gate.Verdict:
    """Judge the candidate by running both generations here.

    The cluster is trusted only for which samples it held out, and for the teacher's and the anchor's features.
    """
    job_samples = list(folder.samples())
    candidate = Encoder(folder.candidate)
    if not all(0 <= kept.index < len(job_samples) and kept.stratum in STRATA for kept in outcome.kept):
        raise UserError("The cluster's answer does not fit this round; it needs the same hpq-edge.")
    samples = [job_samples[index] for index in evidence.job_indices]
    candidate_outputs = _encode(candidate, samples, lambda stage, done: progress(stage, done / 2))
    live_outputs = _encode(live, samples, lambda stage, done: progress(stage, (1 + done) / 2))
    return gate.judge(
        candidate_outputs,
        live_outputs,
        evidence.queries,
        live_outputs.features,
        evidence.teacher_features,
        evidence.anchor,
    )


def _encode(encoder: Encoder, samples: list[Sample], progress: Progress) -> gate.Outputs:
    encodings = []
    for start in range(0, len(samples), IMAGES_AT_ONCE):
        progress("checking the candidate", start / len(samples))
        images = [read_image(sample.image, encoder.size).pixels for sample in samples[start : start + IMAGES_AT_ONCE]]
        encodings.append(encoder.encode(images))
    features = np.vstack([encoding.features for encoding in encodings])
    return gate.Outputs(features, np.vstack([encoding.table for encoding in encodings]))
