"""The decoder process: `python -m hpq_device.capture.decoding`. See `decoder.py` for its parent's side."""

import contextlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hpq_device.capture.decoder import HEADER, Kind, Request
from hpq_device.capture.files import file_frames
from hpq_device.capture.frame import Frame
from hpq_edge.errors import UserError
from hpq_edge.system import end_with_parent

HEARTBEAT_SECONDS = 0.5
PROMPT_REPEATS = 3  # after a movement; a watch waits for them
BUFFER_BYTES = 1 << 19  # a file's frames go in batches, which wakes the parent less often


class _Channel:
    """What is sent goes out within a moment, even while this process waits for a camera that has stalled."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.pipe, self._beat = pipe, time.monotonic()
        threading.Thread(target=self._keep_flushing, daemon=True).start()

    def send(self, kind: Kind, payload: bytes = b"", position: int = 0, taken: float = 0) -> None:
        self.pipe.write(HEADER.pack(kind, position, taken, len(payload)))
        self.pipe.write(payload)

    def keep_alive(self) -> None:
        if time.monotonic() - self._beat > HEARTBEAT_SECONDS:
            self._beat = time.monotonic()
            self.send(Kind.HEARTBEAT)

    def _keep_flushing(self) -> None:
        never = threading.Event()  # time.sleep fails under libfaketime, with which clock jumps are tested
        with contextlib.suppress(BrokenPipeError):
            while not never.wait(HEARTBEAT_SECONDS):
                self.pipe.flush()


class _Answer:
    def __init__(self, request: Request, channel: _Channel) -> None:
        self.request, self.channel = request, channel
        self.live, self._due = False, 0.0

    def run(self) -> None:
        repeats = 0
        try:
            for frame in self._frames():
                repeats = repeats + 1 if frame.repeat else 0
                kind = Kind.REPEAT if frame.repeat else Kind.STILL if frame.still else Kind.FRAME
                self.channel.send(kind, b"" if frame.repeat else frame.pixels.tobytes(), frame.position, frame.time)
                if self.live and repeats <= PROMPT_REPEATS:
                    self.channel.pipe.flush()
            self.channel.send(Kind.END)
        except UserError as error:
            self.channel.send(Kind.ERROR, str(error).encode(errors="replace"))

    def _frames(self) -> Iterator[Frame]:
        source, size, repeats = self.request.source, self.request.size, self.request.repeats
        if source.kind == "file":
            yield from file_frames(Path(source.location), size, source.region, self._wanted, repeats)
            return
        from hpq_device.capture.video import Video  # slow to import, and photographs never need it

        with Video(source) as video:
            self.live = video.live
            self.channel.send(Kind.OPENED, position=0 if video.live else video.container.duration or 1)
            yield from video.frames(size, self._wanted, repeats)

    def _wanted(self, position: int, taken: float) -> bool:
        self.channel.keep_alive()
        if not (self.live and self.request.fps):
            return position >= self.request.skip
        period = 1 / self.request.fps
        if 0 < self._due - taken <= period:  # a camera cannot be slowed down, so frames above the cap are passed over
            return False
        self._due = min(max(self._due + period, taken), taken + period)
        return True


def main() -> None:
    end_with_parent()
    channel = _Channel(os.fdopen(os.dup(1), "wb", BUFFER_BYTES))
    os.dup2(2, 1)  # libraries print
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            for request in pickle.load(sys.stdin.buffer):
                _Answer(request, channel).run()
            channel.pipe.flush()


if __name__ == "__main__":
    main()
