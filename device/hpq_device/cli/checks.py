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

import av
import numpy as np

from hpq_device.capture import demo
from hpq_device.capture.decoder import Decoder, Request
from hpq_device.capture.sources import CAMERAS_BY_ID, Source, configured, parse_source, parse_streams
from hpq_device.daemon.listening import listen, url_of
from hpq_device.jobs.child import reach_cluster, run_in_child
from hpq_device.models import engines, health
from hpq_device.store import generations
from hpq_device.store.folder import State
from hpq_device.store.space import LOW_BYTES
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
Check = tuple[str, Callable[[], str]]


class Doctor:
    def __init__(self, state: Path, settings: Settings, scratch: Path, progress: Progress) -> None:
        self.folder, self.settings, self.scratch, self.progress = state, settings, scratch, progress
        self.pictures = [frame.pixels for frame, _ in zip(demo.demo_frames(128, step=40), range(32), strict=False)]

    def checks(self) -> Iterator[Check]:
        yield from {"packages": self.packages, "state": self.state, "port": self.port, "decoder": self.decoder}.items()
        yield from {"encoder": self.encoder, "trainer": self.trainer}.items()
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
        if (verdict := state.db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise UserError(f"{state.database} is damaged ({verdict[:100]}); restore it, or use a new --state.")
        for row in generations.listing(state):
            if row["kept"] == "whole" and (problem := health.damage(state.generation(row["generation"]))):
                raise UserError(problem)
        if (free := shutil.disk_usage(nearest).free) < LOW_BYTES + ROOM_FOR_A_ROUND:
            raise UserError(f"Only {free / 1e6:.0f} MB is free at {nearest}, too little for a round; free some.")
        return f"{state.path} can be written, with {free / 1e9:.1f} GB free"

    def port(self) -> str:
        if (status := read_status(State(self.folder)))["running"]:
            if status["problem"]:
                raise UserError(status["problem"])
            return f"the daemon is serving {status['url']}"
        with listen(self.settings.daemon) as listener:
            return f"{url_of(listener)} is free"

    def decoder(self) -> str:
        with av.open(str(clip := self.scratch / "clip.mp4"), "w") as container:
            video = container.add_stream("h264", width=128, height=128)
            container.mux([*video.encode(av.VideoFrame.from_ndarray(self.pictures[0])), *video.encode()])
        if np.abs(self._first_frame(parse_source(str(clip))).astype(int) - self.pictures[0]).mean() > 20:
            raise UserError("H.264 video decodes to the wrong picture; reinstall the package av.")
        return "H.264 decodes in its own process"

    def encoder(self) -> str:
        encoder = Encoder(self._generation)
        started = time.monotonic()
        if not np.isfinite(encoder.encode(self.pictures).table).all():
            raise UserError("The encoder's outputs are not finite; choose another generation.")
        seconds, precision = time.monotonic() - started, encoder.manifest.precision
        if gpu_present() and encoder.provider == CPU and precision != "int8":
            raise UserError("ONNX Runtime cannot use the GPU; install the onnxruntime-gpu that matches your CUDA.")
        return f"{precision} on {encoder.provider}, {1000 * seconds / len(self.pictures):.1f} ms a frame"

    def trainer(self) -> str:
        reach_cluster(self.settings.training.trainer)
        brief = Settings(self.settings.chosen, epochs=1, head_steps=4, teacher="none", gate=False, precision="fp32")
        job = Job(
            model=bundle.read_manifest(self._generation).model, training=brief.training, parent=str(self._generation)
        )
        outcome = self._run(
            "round", job, [Sample(image=to_jpeg(pixels), scene=0) for pixels in self.pictures]
        ).outcome()
        if not outcome.accepted:
            raise UserError(f"A trial round failed: {outcome.reason}; check the learning rates.")
        if (
            gpu_present()
            and (brief.training.device, brief.training.trainer) == ("auto", "local")
            and not outcome.measures["on_gpu"]
        ):
            raise UserError("torch cannot use the GPU; install the build of torch that matches your driver.")
        return f"a round trained on the {'GPU' if outcome.measures['on_gpu'] else 'CPU'}, and was exported"

    def tensorrt(self) -> str:
        if engines.start_building(self._generation).wait():
            raise UserError(
                "No engine could be built; install TensorRT for this ONNX Runtime, or set tensorrt = false."
            )
        return "an engine was built and run"

    def regions(self) -> str:
        cut = [
            f"{source.name} to {source.region.text}" for source in parse_streams(self.settings.daemon) if source.region
        ]
        return f"they cut {', '.join(cut) or 'no stream'}"

    def stream(self, text: str) -> str:
        source = configured(parse_source(text), self.settings.daemon)
        if source.kind == "folder":
            if not (first := next(media_files(Path(source.location)), None)):
                return f"{source.shown} is empty so far"
            source = source.member(first)
        if source.kind != "demo":
            self._first_frame(source)
        return f"{source.shown} gave a frame"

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
        run_in_child(folder, self.progress, threading.Event())
        return folder

    def _first_frame(self, source: Source) -> np.ndarray:
        with contextlib.closing(Decoder()) as decoder:
            return next(decoder.frames(Request(source, 128))).pixels
