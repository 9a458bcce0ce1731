"""Builds the daemon from its parts, and runs it."""

import contextlib
import logging
import signal
from collections.abc import Iterable

from threadpoolctl import threadpool_limits

from hpq_device.cli.foreground import ensure_live_generation
from hpq_device.daemon import startup
from hpq_device.daemon.loop import Daemon
from hpq_device.daemon.port import listen, url_of
from hpq_device.models.cache import Models
from hpq_device.store import backup
from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge import system
from hpq_edge.console import live_line
from hpq_edge.options import Invocation
from hpq_edge.tls import Trust
from hpq_server.app import serving
from hpq_server.mqtt import Publisher
from hpq_server.status_line import StatusLine

LOCK_PATIENCE_SECONDS = 1.5  # a command holds the lock for a moment
log = logging.getLogger(__name__)


def run_daemon(call: Invocation, once: bool, read_again: Iterable[str]) -> None:
    """Checks what is quick to check first, so that a mistake is reported before generation 0 is built."""
    settings = call.settings.daemon
    state = State(call.state)
    sources = startup.daemon_sources(state.db, settings, once)
    publisher = Publisher(settings.mqtt, Trust.from_setting(settings.trusted_certificates)) if settings.mqtt else None
    system.keep_heaps_small()
    system.allow_many_files()
    threadpool_limits(1)  # NumPy's products here are tiny, and its idle threads spin
    with state.writing(LOCK_PATIENCE_SECONDS):  # a second daemon is told so before it finds the first one's port busy
        backup.discard_unfinished(state)

    with contextlib.ExitStack() as running:
        listener = running.enter_context(listen(settings))
        url = url_of(listener)
        ensure_live_generation(state, call.settings)
        db = running.enter_context(state.writing(LOCK_PATIENCE_SECONDS))
        startup.register(db, sources, read_again)
        daemon = Daemon(Models(state, settings.tensorrt), db, sources, call.settings, once, url)
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: daemon.stop())
        log.info("Serving %s from %s, encoding on %s.", url, state.path, daemon.provider)
        if publisher:
            running.enter_context(publisher.publishing(daemon))
        running.enter_context(serving(daemon, listener, settings.token))
        show = running.enter_context(live_line(log_seconds=30))
        daemon.run(after_turn=StatusLine(daemon, show).update)

    status = read_status(state)
    totals = f"Frames: {status.frames:,}; scenes: {status.scenes}; rounds: {status.rounds}"
    call.emit(status, f"Stopped. {totals}; live generation: {status.generation}.")
