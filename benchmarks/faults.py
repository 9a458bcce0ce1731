"""All the kills, power cuts and failed writes of which the tests take a few. Any fault that is not survived raises.

python benchmarks/faults.py
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from common import hpq_edge, print_table
from testbed import faults


def rows(work, kills):
    hpq_edge("export", "--state", work / "first", "--out", work / "bundle")

    def fresh(name):
        return shutil.copytree(work / "first", work / name / "state"), work / name

    for name, count, training in (
        ("ingest, swaps, retirement and eviction", kills - kills // 20, False),
        ("real rounds", kills // 20, True),
    ):
        states = list(faults.kills(*fresh(str(count)), count, training=training))
        yield (
            f"a kill and a power cut during {name}",
            len(states),
            "{frames:,} frames and {rounds} rounds stored".format(**states[-1]),
        )
    went_on = list(faults.failed_writes(*fresh("writes"), lambda writes: range(1, writes + 1)))
    yield (
        "the Nth write or sync fails, for every N",
        len(went_on),
        f"{sum(went_on)} runs went on, and the rest after a restart",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["fault", "tried and survived", "outcome"], rows(Path(scratch), parser.parse_args().kills))
