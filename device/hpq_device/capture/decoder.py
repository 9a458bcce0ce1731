"""A stream's decoder, in a process of its own, so that one that hangs or crashes costs only that stream a moment."""

import contextlib
import enum
import fcntl
import io
import itertools
import os
import pickle
import select
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpq_device.capture.frame import Frame
from hpq_device.capture.sources import Source
from hpq_edge.errors import UserError

HEADER = struct.Struct("<BqdI")  # kind, position, time, and the bytes that follow
CAMERA_SILENCE_SECONDS = 9.0
FILE_SILENCE_SECONDS = 120.0
PIPE_BYTES = 1 << 20


class Kind(enum.IntEnum):
    FRAME, STILL, REPEAT, OPENED, HEARTBEAT, ERROR, END = range(7)


class Request(NamedTuple):
    source: Source  # sent over a pipe, since other users can read a command line
    size: int
    skip: int = 0
    fps: float = 0
    repeats: bool = False  # a frame in which nothing moved may come as a repeat of the last


class Decoder:
    """Use it from one thread, which must outlive it. Only `kill` is for others."""

    def __init__(self) -> None:
        self.heard = time.monotonic()  # when it last decoded a frame
        self._process: subprocess.Popen[bytes] | None = None

    def frames(self, request: Request, opened: Callable[[int], None] = lambda length: None) -> Iterator[Frame]:
        """`opened` is told a URL's or a camera's length, which is 0 if it is live."""
        self._ask([request])
        yield from self._answer(request, opened)

    def stills(self, requests: list[Request]) -> Iterator[Frame | UserError]:
        """Image files in one exchange. It ends early at a video or a crash, which only `frames` can deal with."""
        self._ask(requests)
        for request in requests:
            try:
                frames = list(itertools.islice(self._answer(request), 2))
            except UserError as error:
                if self._process is None:
                    return
                yield error
                continue
            if not frames[0].still:
                self.close()
                return
            yield frames[0]

    def kill(self) -> None:
        if (process := self._process) and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        if process := self._process:
            self.kill()
            self._process = None
            with contextlib.suppress(BrokenPipeError), process:
                pass

    def _answer(self, request: Request, opened: Callable[[int], None] = lambda length: None) -> Iterator[Frame]:
        source, kind = request.source, None
        try:
            while True:
                kind, position, taken, length = HEADER.unpack(self._read(HEADER.size, source))
                payload = self._read(length, source)
                if kind == Kind.END:
                    return
                if kind == Kind.ERROR:
                    raise UserError(payload.decode())
                if kind == Kind.OPENED:
                    opened(position)
                    continue
                self.heard = time.monotonic()
                if kind != Kind.HEARTBEAT:
                    if kind != Kind.REPEAT:
                        pixels = np.frombuffer(payload, np.uint8).reshape(request.size, request.size, 3)
                    yield Frame(pixels, taken, source.shown, position, kind == Kind.STILL, kind == Kind.REPEAT)
        finally:
            if kind not in (Kind.END, Kind.ERROR):
                self.close()

    def _ask(self, requests: list[Request]) -> None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            command, pipe = [sys.executable, "-m", "hpq_device.capture.decoding"], subprocess.PIPE
            environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, bufsize=0, cwd="/", env=environment, start_new_session=True
            )
            assert self._process.stdout
            self._pipe, self._ready = self._process.stdout.fileno(), select.poll()
            self._ready.register(self._pipe, select.POLLIN)
            self._received = io.BytesIO()
            with contextlib.suppress(PermissionError):  # past the user's allowance, the usual size only costs time
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next read reports the crash
            self._process.stdin.write(pickle.dumps(requests))

    def _read(self, length: int, source: Source) -> bytes:
        data = self._received.read(length)
        while len(data) < length:
            patience = FILE_SILENCE_SECONDS if source.kind == "file" else CAMERA_SILENCE_SECONDS
            if not self._ready.poll(1000 * patience):
                raise UserError(f"{source.shown} gave no frame for {patience:.0f} s; check that it plays.")
            self._received = io.BytesIO(part := os.read(self._pipe, PIPE_BYTES))
            if not part:
                raise UserError(f"The decoder crashed on {source.shown}; check that it plays elsewhere.")
            data += self._received.read(length - len(data))
        return data
