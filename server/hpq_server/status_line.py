"""The line that tells a person at a terminal what the daemon is doing."""

import time
from collections import deque
from collections.abc import Callable

from hpq_device.daemon.view import DaemonView
from hpq_device.store import facts, samples
from hpq_device.store.facts import Fact

UPDATE_SECONDS = 1
RATE_UPDATES = 8  # a still camera's frames come in bursts, so the rate is taken over several updates


class StatusLine:
    """Call `update` as often as you like."""

    def __init__(self, daemon: DaemonView, show: Callable[[str], None]) -> None:
        self._daemon = daemon
        self._show = show
        self._db = daemon.models.state.db
        self._counts = deque([(time.monotonic(), facts.count(self._db, Fact.FRAMES))], maxlen=RATE_UPDATES)

    def update(self) -> None:
        now = time.monotonic()
        if now - self._counts[-1][0] < UPDATE_SECONDS:
            return
        frames, dropped = facts.count(self._db, Fact.FRAMES), facts.count(self._db, Fact.DROPPED)
        then, frames_then = self._counts[0]
        self._counts.append((now, frames))
        activity = self._daemon.activity()
        training = activity.training
        parts = [
            f"{frames:,} frames, {(frames - frames_then) / (now - then):.0f}/s"
            + (f", {dropped:,} dropped" if dropped else ""),
            f"generation {self._daemon.live_manifest.generation}",
            f"round: {training.stage} {training.done:.0%}"
            if training
            else f"pool {samples.waiting_after(self._db, 0)}",
            *(f"{name} {stream.condition}" for name, stream in activity.streams.items()),
        ]
        self._show(" | ".join(parts))
