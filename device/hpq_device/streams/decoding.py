"""The decoder process: `python -m hpq_device.streams.decoding`. See `decoder.py` for its parent's side."""

import contextlib
import os
import pickle
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hpq_device.scenes.motion import MotionFilter
from hpq_device.streams.decoder import HEADER, Kind, Request
from hpq_device.streams.files import file_frames
from hpq_device.streams.frame import Frame
from hpq_edge.errors import UserError
from hpq_edge.looks import cells_of
from hpq_edge.system import end_with_parent

HEARTBEAT_SECONDS = 0.25
BUFFER_BYTES = 1 << 19  # a file's frames go in batches, which wakes the parent less often


class _Answer:
    def __init__(self, request: Request, channel: IO[bytes]) -> None:
        self.request, self.channel = request, channel
        self.live = False
        self._due, self._flushed = 0.0, time.monotonic()

    def run(self) -> None:
        motion = MotionFilter()
        try:
            for frame in self._frames():
                if self.request.repeats and not frame.still and not motion.moved(cells_of(frame.pixels)):
                    self._send(Kind.REPEAT, b"", frame.position, frame.time)  # it goes with the next heartbeat
                    continue
                self._send(
                    Kind.STILL if frame.still else Kind.FRAME, frame.pixels.tobytes(), frame.position, frame.time
                )
                if self.live:
                    self._flush()
            self._send(Kind.END)
        except UserError as error:
            self._send(Kind.ERROR, str(error).encode(errors="replace"))
        self._flush()

    def _frames(self) -> Iterator[Frame]:
        source, size = self.request.source, self.request.size
        if source.kind == "file":
            yield from file_frames(Path(source.location), size, self._wanted, source.region)
            return
        from hpq_device.streams.video import Video  # slow to import, and photographs never need it

        with Video(source) as video:
            self.live = video.live
            self._send(Kind.OPENED, position=0 if video.live else video.container.duration or 1)
            yield from video.frames(size, self._wanted)

    def _wanted(self, position: int) -> bool:
        now = time.monotonic()
        if now - self._flushed > HEARTBEAT_SECONDS:
            self._send(Kind.HEARTBEAT)
            self._flush()
        if not (self.live and self.request.fps):
            return position >= self.request.skip
        if now < self._due:  # a camera cannot be slowed down, so frames above the cap are passed over
            return False
        self._due = max(self._due + 1 / self.request.fps, now)
        return True

    def _send(self, kind: Kind, payload: bytes = b"", position: int = 0, taken: float = 0) -> None:
        self.channel.write(HEADER.pack(kind, position, taken, len(payload)))
        self.channel.write(payload)

    def _flush(self) -> None:
        self.channel.flush()
        self._flushed = time.monotonic()


def main() -> None:
    end_with_parent()
    channel = os.fdopen(os.dup(1), "wb", BUFFER_BYTES)
    os.dup2(2, 1)  # libraries print
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            _Answer(pickle.load(sys.stdin.buffer), channel).run()


if __name__ == "__main__":
    main()
