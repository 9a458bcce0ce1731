"""The trainer process, which runs one folder's job: `python -m hpq_export.trainer FOLDER`.

It reports to its parent in JSON lines on standard output: {"stage", "done"}, {"warning"} or {"error"}.
"""

import contextlib
import gc
import json
import logging
import os
import sys
from pathlib import Path
from typing import TextIO

from hpq_edge.errors import UserError
from hpq_edge.job import Progress, RoundFolder
from hpq_edge.system import end_with_parent

MAX_OOM_SCORE = 1000  # when memory runs out, the kernel takes this process before the daemon


class _Reporter(logging.Handler):
    """Sends progress, logged warnings and errors to the parent."""

    def __init__(self, channel: TextIO) -> None:
        super().__init__()
        self.channel = channel
        self.last_progress = ("", 0)  # a stage, and its whole per cent

    def send(self, **message: object) -> None:
        self.channel.write(json.dumps(message) + "\n")

    def progress(self, stage: str, done: float) -> None:
        current = (stage, int(done * 100))
        if current != self.last_progress:
            self.last_progress = current
            self.send(stage=stage, done=done)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(warning=record.getMessage())


def main() -> None:
    """Run the job in the folder that the command line names. A `UserError` ends the process with status 1."""
    reporter = _Reporter(_take_standard_output())
    logging.getLogger("hpq_edge.learn").addHandler(reporter)
    end_with_parent()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(MAX_OOM_SCORE))
    try:
        _run(RoundFolder(Path(sys.argv[1])), reporter.progress)
    except UserError as error:
        reporter.send(error=str(error))
        sys.exit(1)


def _take_standard_output() -> TextIO:
    """Return standard output for our own use, and send whatever libraries print to standard error."""
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return channel


def _run(folder: RoundFolder, progress: Progress) -> None:
    job = folder.job()
    # Imported only now, as torch and Ray are slow to load and each is needed alone.
    if job.kind == "round" and job.training.trainer != "local":
        from hpq_export.cluster import run_on_cluster

        run_on_cluster(folder, progress)
    else:
        # Torch's modules are never garbage, and looking through them takes seconds, at the start and at the exit.
        gc.disable()
        from hpq_export.jobs import run_job

        gc.freeze()
        gc.enable()
        run_job(folder, progress)


if __name__ == "__main__":
    main()
