"""The decoder process. `capture/decoder.py` is its parent's side."""

import contextlib
import os
import pickle
import queue
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import IO

from hpq_device.capture.decoding import feeds
from hpq_device.capture.decoding.protocol import HEADER, Message
from hpq_device.capture.decoding.request import HEARTBEAT_SECONDS, Decoding, Opening, Request
from hpq_device.records import Frame
from hpq_edge.errors import UserError
from hpq_edge.system import end_with_parent
from hpq_edge.urls import hide_passwords

PROMPT_REPEATS = 3  # after a movement, so many repeats are sent at once; a watch waits for them
BUFFER_BYTES = 1 << 19  # a file's frames go in batches, which wakes the parent less often


class _Answer(Decoding):
    """Decodes one request into the pipe to the parent."""

    def __init__(self, request: Request, size: int, pipe: IO[bytes]) -> None:
        super().__init__(request, size)
        self._pipe = pipe
        self._last_heartbeat = time.monotonic()

    def run(self) -> None:
        repeats = 0
        try:
            for frame in feeds.frames(self):
                self._send_frame(frame)
                repeats = repeats + 1 if frame.is_repeat else 0
                if self.live and repeats <= PROMPT_REPEATS:
                    self._pipe.flush()
            self._send(Message.END)
        except BrokenPipeError:
            raise
        except Exception as error:
            sentence = str(error) if isinstance(error, UserError) else _own_fault(self.source.shown, error)
            self._send(Message.ERROR, sentence.encode(errors="replace"))

    def opened(self, opening: Opening) -> None:
        super().opened(opening)
        self._send(Message.OPENED, pickle.dumps(opening))

    def heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            self._send(Message.HEARTBEAT)

    def missed(self, frames: int) -> None:
        self._send(Message.MISSED, position=frames)

    def _send_frame(self, frame: Frame) -> None:
        kind = Message.REPEAT if frame.is_repeat else Message.PHOTO if frame.is_photo else Message.FRAME
        pixels = b"" if frame.is_repeat else frame.pixels.tobytes()
        self._pipe.write(HEADER.pack(kind, frame.position, frame.time, *frame.whole_size, len(pixels)))
        self._pipe.write(pixels)

    def _send(self, kind: Message, payload: bytes = b"", position: int = 0) -> None:
        self._pipe.write(HEADER.pack(kind, position, 0, 0, 0, len(payload)) + payload)


def _own_fault(shown: str, error: Exception) -> str:
    """The sentence for an error that no input should cause. It must not blame the user's file or camera."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__}: {hide_passwords(str(error))}, at {Path(place.filename).name}:{place.lineno}"
    return (
        f"hpq-edge failed while it read {shown} ({cause}). The fault is in hpq-edge or its packages, not in "
        "the source; run `hpq-edge doctor`, reinstall in a fresh environment, and report it if it stays."
    )


class _Process:
    """Answers each request in turn, while one thread listens to the parent and another flushes the pipe."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._requests: queue.SimpleQueue[list[Request]] = queue.SimpleQueue()
        self._size = 0
        self._answer: _Answer | None = None

    def run(self) -> None:
        for work in (self._listen, self._keep_flushing):
            threading.Thread(target=work, daemon=True).start()
        while True:
            for request in self._requests.get():
                self._answer = _Answer(request, self._size, self._pipe)
                self._answer.size = self._size  # it may have changed this very moment
                self._answer.run()
            self._pipe.flush()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                self._size, requests = pickle.load(sys.stdin.buffer)
                if self._answer:
                    self._answer.size = self._size
                self._requests.put(requests)
        os._exit(0)

    def _keep_flushing(self) -> None:
        """What was sent goes out within a moment, even while the decoder waits for a camera that has stalled."""
        never = threading.Event()  # time.sleep fails under libfaketime, with which clock jumps are tested
        with contextlib.suppress(BrokenPipeError):
            while not never.wait(HEARTBEAT_SECONDS):
                self._pipe.flush()


def main() -> None:
    end_with_parent()
    warnings.simplefilter("ignore")  # such as Pillow's on large images, for which `read_image` holds the limit
    pipe = os.fdopen(os.dup(1), "wb", BUFFER_BYTES)
    os.set_inheritable(pipe.fileno(), True)  # see csi.py
    os.dup2(2, 1)  # libraries print
    try:
        _Process(pipe).run()
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    main()
