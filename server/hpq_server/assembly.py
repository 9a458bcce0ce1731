"""Builds the daemon from its parts, and tells a person what it is doing."""

import contextlib
import logging
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from hpq_device.capture.sources import parse_streams
from hpq_device.cli.foreground import ensure_live_generation
from hpq_device.daemon.listening import listen, url_of
from hpq_device.daemon.loop import Daemon
from hpq_device.models.cache import Models
from hpq_device.store import samples, streams
from hpq_device.store.database import fact
from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge.console import live_line
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation
from hpq_edge.system import keep_heaps_small
from hpq_server.app import serving
from hpq_server.mqtt import Publisher

LOCK_PATIENCE_SECONDS = 1.5  # a command holds the lock for a moment
log = logging.getLogger(__name__)


def run_daemon(call: Invocation, once: bool) -> None:
    settings, state = call.settings, State(call.state)
    sources = parse_streams(settings.daemon)
    if not sources:
        raise UserError("There is no stream to read; give --stream camera0, or try --stream demo.")
    for source in sources:
        # One that was read before, or is named by its id, is only unplugged, and is waited for.
        unknown = (
            source.kind == "camera"
            and source.location.startswith("/dev/video")
            and not streams.was_read(state.db, source)
        )
        if unknown and not Path(source.location).exists():
            raise UserError(f"There is no camera at {source.shown}; plug one in, or try --stream demo.")
    publisher = Publisher(settings.daemon.mqtt) if settings.daemon.mqtt else None
    keep_heaps_small()
    threadpool_limits(1)  # NumPy's products here are tiny, and its idle threads spin
    with state.writing(LOCK_PATIENCE_SECONDS):
        pass  # a second daemon is told so before it finds the first one's port busy
    with listen(settings.daemon) as listener:
        ensure_live_generation(state, settings)
        with state.writing(LOCK_PATIENCE_SECONDS) as db:
            models, url = Models(state, settings.daemon.tensorrt), url_of(listener)
            daemon = Daemon(models, db, sources, settings, once, url)
            for stop_signal in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop_signal, lambda *_: daemon.stop())
            log.info("Serving %s from %s, encoding on %s.", url, state.path, daemon.encoder.provider)
            publishing = publisher.publishing(daemon) if publisher else contextlib.nullcontext()
            with publishing, serving(daemon, listener), live_line(log_seconds=30) as show:
                daemon.run(_status_line(daemon, show))
    status = read_status(state)
    summary = "Stopped. Frames: {frames:,}; scenes: {scenes}; rounds: {rounds}; live generation: {generation}."
    call.emit(status, summary.format(**status))


def _status_line(daemon: Daemon, show: Callable[[str], None]) -> Callable[[], None]:
    # A still camera's frames come in bursts, so the rate is taken over several updates.
    counts = deque([(time.monotonic(), fact(daemon.state.db, "frames", 0))], maxlen=8)

    def update() -> None:
        now, frames = time.monotonic(), fact(daemon.state.db, "frames", 0)
        if now - counts[-1][0] < 1:
            return
        rate = (frames - counts[0][1]) / (now - counts[0][0])
        counts.append((now, frames))
        stage, dropped = daemon.rounds.progress, fact(daemon.state.db, "dropped")
        parts = [
            f"{frames:,} frames, {rate:.0f}/s" + (f", {dropped:,} dropped" if dropped else ""),
            f"generation {daemon.encoder.generation}",
            f"round: {stage[0]} {stage[1]:.0%}" if stage else f"pool {samples.waiting_after(daemon.state.db, 0)}",
            *(f"{reader.stream} {reader.condition}" for reader in daemon.readers.values()),
        ]
        show(" | ".join(parts))

    return update
