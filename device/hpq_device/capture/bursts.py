"""Reads a still network camera a few frames at a time, since waking for each costs as much as decoding it."""

import time
from collections.abc import Iterator

import av

NAP_SECONDS = 0.25
WAITED_SECONDS = 0.002  # a packet that takes this long was not in the socket yet
SOCKET_BYTES = 128_000  # what is sure to fit there during a nap


class Bursts:
    def __init__(self) -> None:
        self.may_nap = False
        self._arrived: float | None = None  # when the newest packet came, unless it lay waiting
        self._last: tuple[float, float] | None = None  # a frame's capture time, and its stamp in the stream

    def paced(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        asked = began = time.monotonic()
        received, most_received = 0, 0.0  # in a nap's length of time
        for packet in packets:
            now, received = time.monotonic(), received + packet.size
            self._arrived = time.time() if now - asked > WAITED_SECONDS else None
            most_received = max(most_received, received)
            if now - began > NAP_SECONDS:
                began, received, most_received = now, 0, 0.995 * most_received
            if self.may_nap and self._arrived and most_received < SOCKET_BYTES:
                time.sleep(NAP_SECONDS)
            yield packet
            asked = time.monotonic()

    def capture_time(self, stamp: float | None) -> float:
        """Of the frame just decoded. One that lay waiting is placed by the stream's own clock."""
        taken = self._arrived or time.time()
        if stamp is not None:
            if self._last and not self._arrived:
                taken = min(taken, max(taken - 2 * NAP_SECONDS, self._last[0] + max(0, stamp - self._last[1])))
            self._last = taken, stamp
        return taken
