"""CPU time a frame: the whole daemon against a plain loop of OpenCV and one-thread fp32 ONNX Runtime.

python benchmarks/frame_cost.py VIDEOS/room.mp4 VIDEOS/bottles.mp4

Each video is repeated to about 8,000 frames. Both sides run as whole processes, start-up included, and take turns.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, hpq_edge, print_table, repeated

PEER = """
import sys, cv2, onnxruntime
cv2.setNumThreads(1)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
video = cv2.VideoCapture(sys.argv[2], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
while (frame := video.read()[1]) is not None:
    image = cv2.cvtColor(cv2.resize(frame, (128, 128), interpolation=getattr(cv2, sys.argv[3])), cv2.COLOR_BGR2RGB)
    session.run(["features"], {"image": image[None]})
"""


def cost(command):
    """CPU seconds, and the peak resident megabytes."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(video, work, frames, repeats):
    trained, long = work / "trained", work / f"long{video.suffix}"
    hpq_edge("export", "--state", trained, "--out", work / "fp32")
    [status] = hpq_edge("daemon", "--once", "--stream", video, "--state", trained, "--port", 0, "--scope", "head")
    precision = hpq_edge("generations", "--state", trained)[status["generation"]]["precision"]
    frames, runs = repeated(video, long, frames), []
    for turn in range(repeats):
        state = shutil.copytree(trained, work / f"state{turn}")
        daemon = [*COMMAND, "daemon", "--once", "--no-train", "--every-frame", "--port", 0, "--state", state]
        peer = [sys.executable, "-c", PEER, work / "fp32/encoder.onnx", long]
        runs.append(
            (*cost([*daemon, "--stream", long]), cost([*peer, "INTER_AREA"])[0], cost([*peer, "INTER_LINEAR"])[0])
        )
        assert hpq_edge("status", "--state", state)[0]["frames"] == status["frames"] + frames
    ours, memory, *peers = map(statistics.median, zip(*runs, strict=True))
    cells = (f"{1000 * peer / frames:.2f} ({peer / ours:.2f}x)" for peer in peers)
    return video.stem, precision, f"{1000 * ours / frames:.2f}", *cells, round(memory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=8000)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (
            measure(video, Path(scratch, str(n)), options.frames, options.repeats)
            for n, video in enumerate(options.videos)
        )
        print_table(
            ["video", "precision", "daemon, ms", "peer, area scaling", "peer, linear scaling", "daemon, MB"], rows
        )
