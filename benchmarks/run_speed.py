"""Every speed row of docs/measurements.md, each beside its peer in one run.

It needs the extra `benchmarks`, mediamtx and ffmpeg.

python benchmarks/run_speed.py VIDEOS --write
"""

import argparse
import importlib
import re
import tempfile
from pathlib import Path

from common import print_table
from speed.bench import Bench

PAGE = Path(__file__).parents[1] / "docs/measurements.md"
TABLES = {
    ("work", "hpq-edge", "peer", "times as good"): (
        "frames.files",
        "frames.live",
        "frames.motion_passed_over",
        "encoding.against_litserve",
        "searching.against_faiss",
        "training.against_lightly",
        "encoding.beside_a_round",
        "footprint.start_and_memory",
    ),
    ("work, at its usual size", "time", "at ten times the size", "growth"): ("growth.commands", "growth.routes"),
}


def rows(bench, names):
    for module, function in (name.split(".") for name in names):
        yield from getattr(importlib.import_module(f"speed.{module}"), function)(bench)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the parts to run, such as frames|searching")
    parser.add_argument("--keep", type=Path, help="a folder in which the inputs stay for another run")
    parser.add_argument("--write", action="store_true", help="replace the tables in docs/measurements.md")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.videos.absolute(), options.keep or Path(scratch))
        for header, names in TABLES.items():
            table = print_table(header, rows(bench, [name for name in names if re.search(options.only, name)]))
            if options.write:
                old = re.search(rf"^\| {re.escape(header[0])} \|.*\n(\|.*\n)*", text := PAGE.read_text(), re.MULTILINE)
                PAGE.write_text(text.replace(old[0], table))
