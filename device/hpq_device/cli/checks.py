"""Checks each part by using it. A check returns what it found, or raises a `UserError` with the fix."""

import contextlib
import functools
import importlib.metadata
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hpq_device.capture import demo
from hpq_device.capture.decoder import Decoder
from hpq_device.capture.decoding.request import Request
from hpq_device.capture.sources import CAMERAS_BY_ID, Source, configured, parse_source, parse_streams, require_present
from hpq_device.daemon.disk_guard import LOW_BYTES
from hpq_device.daemon.port import listen, url_of
from hpq_device.jobs.trainer import reach_cluster, run_trainer
from hpq_device.models import engines, health
from hpq_device.store import database, generations, streams
from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge import bundle
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.files import write_whole
from hpq_edge.folders import media_files
from hpq_edge.images import to_jpeg
from hpq_edge.job import Job, Progress, RoundFolder, Sample
from hpq_edge.runtime import CPU, gpu_present
from hpq_edge.settings import Settings

ROOM_FOR_A_ROUND = 200_000_000
PICTURE_SIZE = 128
MAX_DECODING_ERROR = 20  # mean grey levels; compression stays far below it
Check = tuple[str, Callable[[], str]]


class Doctor:
    """The checks of `hpq-edge doctor`, one method each. They write only to the `scratch` folder."""

    def __init__(self, state: Path, settings: Settings, scratch: Path, progress: Progress) -> None:
        self.folder = state
        self.settings = settings
        self.scratch = scratch
        self.progress = progress
        self.pictures = demo.pictures(PICTURE_SIZE, count=32, step=40)

    def checks(self) -> Iterator[Check]:
        """Those that apply, each with its name."""
        for check in (self.packages, self.state, self.port, self.decoder, self.encoder, self.trainer):
            yield check.__name__, check
        if self.settings.daemon.tensorrt:
            yield "tensorrt", self.tensorrt
        if self.settings.daemon.region:
            yield "regions", self.regions
        plugged_in = map(str, sorted(CAMERAS_BY_ID.glob("*-index0")))
        for text in self.settings.daemon.stream or plugged_in:
            name = "stream"
            with contextlib.suppress(UserError):  # its check reports that
                name = f"stream {parse_source(text).name}"
            yield name, functools.partial(self.stream, text)

    def packages(self) -> str:
        versions = {}
        for name in ("numpy", "torch", "av", "onnxruntime", "onnxruntime-gpu"):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        if {"onnxruntime", "onnxruntime-gpu"} <= versions.keys():
            raise UserError("onnxruntime hides onnxruntime-gpu; uninstall both, and install onnxruntime-gpu alone.")
        return ", ".join(f"{name} {version}" for name, version in versions.items())

    def state(self) -> str:
        state = State(self.folder)
        nearest = next(folder for folder in (state.path, *state.path.parents) if folder.exists())
        try:
            with tempfile.TemporaryDirectory(dir=nearest) as trial:
                write_whole(Path(trial, "trial"), bytes(100_000))
        except OSError as error:
            raise UserError(f"{nearest} cannot be written ({error.strerror}); mend that, or change --state.") from error
        if verdict := database.damage(state.db):
            raise UserError(f"{state.database} is damaged ({verdict[:100]}); restore it, or use a new --state.")
        for row in generations.listing(state):
            if row.kept == "whole" and (problem := health.damage(state.generation(row.generation))):
                raise UserError(problem)
        if (free := shutil.disk_usage(nearest).free) < LOW_BYTES + ROOM_FOR_A_ROUND:
            raise UserError(f"Only {free / 1e6:.0f} MB is free at {nearest}, too little for a round; free some.")
        return f"{state.path} can be written, with {free / 1e9:.1f} GB free"

    def port(self) -> str:
        status = read_status(State(self.folder))
        if status.running:
            if status.problem:
                raise UserError(status.problem)
            return f"the daemon is serving {status.url}"
        with listen(self.settings.daemon) as listener:
            return f"{url_of(listener)} is free"

    def decoder(self) -> str:
        if np.abs(self._first_frame(parse_source("demo")).astype(int) - self.pictures[0]).mean() > MAX_DECODING_ERROR:
            raise UserError("H.264 video decodes to the wrong picture; reinstall the package av.")
        return "H.264 decodes in its own process"

    def encoder(self) -> str:
        encoder = Encoder(self._generation)
        started = time.monotonic()
        if not np.isfinite(encoder.encode(self.pictures).table).all():
            raise UserError("The encoder's outputs are not finite; choose another generation.")
        seconds = time.monotonic() - started
        precision = encoder.manifest.precision
        if gpu_present() and encoder.provider == CPU and precision != "int8":
            raise UserError("ONNX Runtime cannot use the GPU; install the onnxruntime-gpu that matches your CUDA.")
        return f"{precision} on {encoder.provider}, {1000 * seconds / len(self.pictures):.1f} ms a frame"

    def trainer(self) -> str:
        reach_cluster(self.settings.training.trainer)
        brief = Settings(self.settings.chosen, epochs=1, head_steps=4, teacher="none", gate=False, precision="fp32")
        job = Job(
            model=bundle.read_manifest(self._generation).model, training=brief.training, parent=str(self._generation)
        )
        samples = [Sample(image=to_jpeg(pixels), scene=0) for pixels in self.pictures]
        outcome = self._run("round", job, samples).outcome()
        if not outcome.accepted:
            raise UserError(f"A trial round failed: {outcome.reason}; check the learning rates.")
        wants_gpu = gpu_present() and brief.training.device == "auto" and brief.training.trainer == "local"
        if wants_gpu and not outcome.measures["on_gpu"]:
            raise UserError("torch cannot use the GPU; install the build of torch that matches your card and driver.")
        return f"a round trained on the {'GPU' if outcome.measures['on_gpu'] else 'CPU'}, and was exported"

    def tensorrt(self) -> str:
        if engines.start_building(self._generation).wait():
            raise UserError(
                "No engine could be built; install TensorRT for this ONNX Runtime, or set tensorrt = false."
            )
        return "an engine was built and run"

    def regions(self) -> str:
        cut = [f"{source.name} to {source.region.text}" for source in self._streams() if source.region]
        return f"they cut {', '.join(cut) or 'no stream'}"

    def stream(self, text: str) -> str:
        source = require_present(configured(parse_source(text), self.settings.daemon))
        with contextlib.suppress(UserError, ValueError):  # another stream's mistake has its own check
            source = self._streams()[self.settings.daemon.stream.index(text)]
        if source.kind == "folder":
            first = next(media_files(Path(source.location)), None)
            if first is None:
                return f"{source.shown} is empty so far"
            source = source.member(first)
        self._first_frame(source)
        return f"{source.shown} gave a frame"

    def _streams(self) -> list[Source]:
        return parse_streams(self.settings.daemon, streams.sources(State(self.folder).db))

    @functools.cached_property
    def _generation(self) -> Path:
        """The live one, or else a generation 0 made for the purpose, which also proves that the weights can be had."""
        with contextlib.suppress(UserError):
            return generations.folder_of(State(self.folder), None)
        job = Job(kind="first", model=self.settings.model(), training=self.settings.training)
        return self._run("first", job, []).candidate

    def _run(self, name: str, job: Job, samples: list[Sample]) -> RoundFolder:
        folder = RoundFolder(self.scratch / name)
        folder.write_job(job, samples)
        run_trainer(folder, self.progress, threading.Event())
        return folder

    def _first_frame(self, source: Source) -> np.ndarray:
        with contextlib.closing(Decoder(PICTURE_SIZE)) as decoder:
            return next(decoder.frames(Request(source))).pixels
