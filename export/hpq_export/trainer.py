"""The trainer process: `python -m hpq_export.trainer FOLDER`."""

import contextlib
import json
import logging
import os
import sys
from pathlib import Path

from hpq_edge.errors import UserError
from hpq_edge.job import RoundFolder
from hpq_edge.system import end_with_parent


def main() -> None:
    """Reports to its parent in JSON lines on standard output."""
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    latest: list[tuple[str, int]] = [("", 0)]

    def tell(**message: object) -> None:
        channel.write(json.dumps(message) + "\n")

    def progress(stage: str, done: float) -> None:
        if latest[0] != (now := (stage, int(done * 100))):
            latest[0] = now
            tell(stage=stage, done=done)

    class Warnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell(warning=record.getMessage())

    end_with_parent()
    with contextlib.suppress(OSError):  # when memory runs out, the kernel takes this process before the daemon
        Path("/proc/self/oom_score_adj").write_text("1000")
    logging.getLogger("hpq_edge.learn").addHandler(Warnings())
    folder = RoundFolder(Path(sys.argv[1]))
    try:
        # Imported only now, as torch and Ray are slow to load and each is needed alone.
        if (job := folder.job()).kind == "round" and job.training.trainer != "local":
            from hpq_export.cluster import run_on_cluster

            run_on_cluster(folder, progress)
        else:
            from hpq_export.jobs import run_job

            run_job(folder, progress)
    except UserError as error:
        tell(error=str(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
