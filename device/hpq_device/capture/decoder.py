"""A stream's decoder, in a process of its own, so that one that hangs or crashes costs only that stream a moment."""

import contextlib
import fcntl
import io
import itertools
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from hpq_device.capture.decoding.protocol import HEADER, Message
from hpq_device.capture.decoding.request import Opening, Request
from hpq_device.capture.sources import Source
from hpq_device.records import Frame
from hpq_edge.errors import UserError

CAMERA_SILENCE_SECONDS = 9.0  # longer than FFmpeg's and urllib's own timeouts, which give a better cause
FILE_SILENCE_SECONDS = 120.0  # a sleeping disk or a huge image can take long
ENDING_SECONDS = 4.0  # for a GStreamer pipeline to end gently
PIPE_BYTES = 1 << 20


class Decoder:
    """The parent's handle on a decoder process, which is started on demand and replaced when it fails.

    Use it from one thread, which must outlive it. Only `kill` and `resize` are for other threads.
    """

    def __init__(self, size: int, missed: Callable[[int], None] = lambda frames: None) -> None:
        """`missed` is told of a live source's frames that were never fetched."""
        self.opening: Opening | None = None  # of the camera or URL that was last asked for
        self.last_heard = time.monotonic()  # when its source last gave a sign of life
        self._size = size
        self._missed = missed
        self._process: subprocess.Popen[bytes] | None = None
        self._sending = threading.Lock()

    def frames(self, request: Request) -> Iterator[Frame]:
        self._ask([request])
        yield from self._answer(request.source)

    def photos(self, requests: list[Request]) -> Iterator[Frame | UserError]:
        """Image files in one exchange. It ends early at a video or a crash, which only `frames` can deal with."""
        self._ask(requests)
        for request in requests:
            try:
                frames = list(itertools.islice(self._answer(request.source), 2))
            except UserError as error:
                if self._process is None:
                    return
                yield error
                continue
            if not frames[0].is_photo:
                self.close()
                return
            yield frames[0]

    def resize(self, size: int) -> None:
        """The frames that are not decoded yet will have this size."""
        self._size = size
        self._send([])

    def kill(self) -> None:
        process = self._process
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        process = self._process
        if process is None:
            return
        self.kill()
        # The pipe ends once the decoder's own child has gone too, and has let go of its camera.
        while self._ready.poll(1000 * ENDING_SECONDS) and os.read(self._pipe, PIPE_BYTES):
            pass
        with self._sending, contextlib.suppress(BrokenPipeError), process:
            self._process = None

    def _answer(self, source: Source) -> Iterator[Frame]:
        kind = None
        try:
            while True:
                kind, position, taken, width, height, length = HEADER.unpack(self._read(HEADER.size, source))
                payload = self._read(length, source)
                if kind == Message.END:
                    return
                if kind == Message.ERROR:
                    raise UserError(payload.decode())
                self.last_heard = time.monotonic()
                if kind == Message.OPENED:
                    self.opening = pickle.loads(payload)
                elif kind == Message.MISSED:
                    self._missed(position)
                elif kind != Message.HEARTBEAT:
                    if kind != Message.REPEAT:
                        side = math.isqrt(length // 3)
                        pixels = np.frombuffer(payload, np.uint8).reshape(side, side, 3)
                    is_photo, is_repeat = kind == Message.PHOTO, kind == Message.REPEAT
                    yield Frame(pixels, taken, source.shown, position, is_photo, is_repeat, (width, height))
        finally:
            if kind not in (Message.END, Message.ERROR):
                self.close()

    def _ask(self, requests: list[Request]) -> None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._start()
        self.opening = None
        self._send(requests)

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-m", "hpq_device.capture.decoding"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        assert process.stdout
        self._pipe = process.stdout.fileno()
        self._ready = select.poll()
        self._ready.register(self._pipe, select.POLLIN)
        self._received = io.BytesIO()
        self._process = process
        with contextlib.suppress(PermissionError):  # past the user's allowance, the usual size only costs time
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def _send(self, requests: list[Request]) -> None:
        with self._sending, contextlib.suppress(BrokenPipeError):  # the next read reports the crash
            if self._process and self._process.stdin:
                self._process.stdin.write(pickle.dumps((self._size, requests)))

    def _read(self, length: int, source: Source) -> bytes:
        data = self._received.read(length)
        while len(data) < length:
            patience = FILE_SILENCE_SECONDS if source.kind == "file" else CAMERA_SILENCE_SECONDS
            if not self._ready.poll(1000 * patience):
                raise UserError(f"{source.shown} gave no frame for {patience:.0f} s; check that it plays.")
            part = os.read(self._pipe, PIPE_BYTES)
            if not part:
                raise UserError(
                    f"The decoder crashed on {source.shown}; if that plays elsewhere, run `hpq-edge doctor`."
                )
            self._received = io.BytesIO(part)
            data += self._received.read(length - len(data))
        return data
