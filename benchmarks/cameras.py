"""How long a real RTSP camera's faults take to show in /healthz, and frames to come back. Needs mediamtx and ffmpeg.

python benchmarks/cameras.py
"""

import tempfile
from pathlib import Path

from common import print_table
from testbed.cameras import rtsp_faults


def rows():
    for codec in ("libx264", "libx265"):
        with tempfile.TemporaryDirectory() as scratch:
            for fault in rtsp_faults(Path(scratch, "state"), Path(scratch), codec, frozen_seconds=15):
                yield codec, *fault


if __name__ == "__main__":
    print_table(["codec", "fault", "seconds until /healthz says so", "until frames are stored again"], rows())
