"""Runs a job in the trainer process, which takes torch and its memory with it when it ends."""

import json
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO

from hpq_device.jobs.rounds import WITHDRAWN
from hpq_edge.errors import BusyError, StoppedError, UserError
from hpq_edge.job import Progress, RoundFolder

SILENCE_SECONDS = 1800.0  # a trainer that reports no progress for this long has hung
BACKGROUND_NICENESS = 15
log = logging.getLogger(__name__)


def reach_cluster(trainer: str) -> None:
    """Raises a `BusyError` if a cluster is named and does not answer.

    This is far quicker than Ray's own attempt, and needs no job to be written first.
    """
    if trainer != "local":
        host, _, port = trainer.removeprefix("ray://").rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        except (OSError, OverflowError) as error:
            raise BusyError(
                f"The cluster at {trainer} cannot be reached ({error}); check that Ray runs there."
            ) from error


def run_trainer(folder: RoundFolder, progress: Progress, stop: threading.Event, *, background: bool = False) -> None:
    """Runs the folder's job, and returns once it has an outcome. In the `background`, it yields to the daemon."""
    # Threads that spin while they wait would fight the daemon for its core.
    environment = {**({"OMP_WAIT_POLICY": "PASSIVE"} if background else {}), **os.environ}
    report = folder.path / "trainer.log"
    with report.open("wb") as errors:
        child = subprocess.Popen(
            [sys.executable, "-m", "hpq_export.trainer", str(folder.path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=folder.path,
            env=environment,
            start_new_session=True,
        )

    def should_stop() -> bool:
        return stop.is_set() or folder.withdrawn.exists()

    with child:
        try:
            if background:
                os.setpriority(os.PRIO_PROCESS, child.pid, max(BACKGROUND_NICENESS, os.nice(0)))
            assert child.stdout is not None
            for message in _messages(child.stdout, should_stop):
                if "error" in message:
                    raise UserError(message["error"])
                if "warning" in message:
                    log.warning("%s", message["warning"])
                else:
                    progress(message["stage"], message["done"])
            code = child.wait()
        finally:
            child.kill()
    if code == -signal.SIGKILL:
        raise UserError("The trainer was killed, most likely for memory; lower pool_size, replay_size or batch.")
    if code:
        last = report.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        raise UserError(f"The trainer ended with code {code} ({last}); {report} has the details.")


def _messages(pipe: IO[bytes], should_stop: Callable[[], bool]) -> Iterator[dict]:
    """The JSON lines that the trainer writes."""
    pending = b""
    heard = time.monotonic()
    while not should_stop():
        if select.select([pipe], [], [], 0.2)[0]:
            if not (data := os.read(pipe.fileno(), 65536)):
                return
            *lines, pending = (pending + data).split(b"\n")
            yield from map(json.loads, lines)
            heard = time.monotonic()
        elif time.monotonic() - heard > SILENCE_SECONDS:
            raise UserError(
                f"The trainer was silent for {SILENCE_SECONDS:.0f} s and was stopped; check its memory and GPU."
            )
    raise StoppedError(WITHDRAWN)
