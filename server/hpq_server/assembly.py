"""Builds the daemon from its parts, and tells a person what it is doing."""

import logging
import signal
import time
from collections.abc import Callable

from threadpoolctl import threadpool_limits

from hpq_device.daemon import Daemon
from hpq_device.models import Models
from hpq_device.rounds.foreground import ensure_first_generation
from hpq_device.state import samples
from hpq_device.state.database import fact
from hpq_device.state.folder import State
from hpq_device.state.status import read_status
from hpq_device.streams.sources import parse_source
from hpq_edge.console import live_line
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation
from hpq_server.app import listen, serving, url_of

LOCK_PATIENCE_SECONDS = 1.5  # a command holds the lock for a moment
log = logging.getLogger(__name__)


def run_daemon(call: Invocation, once: bool) -> None:
    settings, state = call.settings, State(call.state)
    sources = [parse_source(text) for text in settings.daemon.stream]
    if not sources:
        raise UserError("There is no stream to read; give --stream camera0, or try --stream demo.")
    threadpool_limits(1)  # NumPy's products here are tiny, and its idle threads spin
    with state.writing(LOCK_PATIENCE_SECONDS):
        pass  # a second daemon is told so before it finds the first one's port busy
    with listen(settings.daemon) as listener:
        ensure_first_generation(state, settings)
        with state.writing(LOCK_PATIENCE_SECONDS) as db:
            models, url = Models(state), url_of(listener)
            daemon = Daemon(models, db, sources, settings, once, url)
            for stop_signal in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop_signal, lambda *_: daemon.stop())
            log.info("Serving %s from %s, encoding on %s.", url, state.path, daemon.encoder.provider)
            with serving(models, listener, settings.daemon.token), live_line(log_seconds=30) as show:
                daemon.run(_status_line(daemon, show))
    status = read_status(state)
    summary = "Stopped. Frames: {frames:,}; scenes: {scenes}; rounds: {rounds}; live generation: {generation}."
    call.emit(status, summary.format(**status))


def _status_line(daemon: Daemon, show: Callable[[str], None]) -> Callable[[], None]:
    before = (time.monotonic(), fact(daemon.db, "frames", 0))

    def update() -> None:
        nonlocal before
        now, frames = time.monotonic(), fact(daemon.db, "frames", 0)
        if now - before[0] < 1:
            return
        rate, before = (frames - before[1]) / (now - before[0]), (now, frames)
        stage, dropped = daemon.rounds.progress, fact(daemon.db, "dropped")
        parts = [
            f"{frames:,} frames, {rate:.0f}/s" + (f", {dropped:,} dropped" if dropped else ""),
            f"generation {daemon.encoder.generation}",
            f"round: {stage[0]} {stage[1]:.0%}" if stage else f"pool {samples.waiting_after(daemon.db, 0)}",
            *(f"{reader.stream} {reader.condition}" for reader in daemon.ingests),
        ]
        show(" | ".join(parts))

    return update
