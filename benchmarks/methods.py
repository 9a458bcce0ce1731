"""Compares the methods with `evaluate`'s own code, in a setting where plain fine-tuning forgets.

python benchmarks/methods.py SMALL --out methods

SMALL is a labelled folder with about 120 training images a class.
Interrupt it freely: finished runs are kept in --out. Each core takes one run at a time.
"""

import argparse
import functools
import multiprocessing
import os
from pathlib import Path

from common import print_table
from hpq_edge import methods

TASKS = 3
# Head rounds on small pictures, with the gate off so that it cannot hide what a method does.
SETTING = {
    "size": 64,
    "scope": "head",
    "epochs": 30,
    "batch": 96,
    "replay_size": 96,
    "archive_samples": 0,
    "gate": False,
    "precision": "fp32",
    "strategy": [],
}
STRATEGIES = [name for name in methods.names("strategies") if name != "none"]
GROUPS = {
    "base": {"mixed replay, Lorentz, 8 codebooks, no objective or strategy": {}},
    # A strategy has the buffer to use as it likes, but nothing else replays it.
    "strategy": {"none (fine-tuning)": {"replay": "none"}}
    | {n: {"strategy": n, "replay_ratio": 0} for n in STRATEGIES},
    "strategy with replay": {name: {"strategy": name} for name in ("der", "distill", "si", "topology")},
    "replay": {name: {"replay": name} for name in ("easy", "hard", "random")},
    "quantizer": {name: {"quantizer": name} for name in ("euclidean", "spherical")},
    "codebooks": {"0 (SimCLR, then k-means)": {"codebooks": 0, "objective": "simclr"}}
    | {n: {"codebooks": n} for n in (2, 4)},
    "objective": {name: {"objective": name} for name in methods.names("objectives") if name != "none"},
}


@functools.cache
def dataset(folder):
    from hpq_edge.evaluation.tasks import read_dataset

    return read_dataset(folder, SETTING["size"], lambda *_: None)


def run(folder, out, changes, seed):
    from hpq_edge.evaluation import benchmark, scores
    from hpq_edge.settings import Settings
    from hpq_export.jobs import run_job

    data = dataset(folder)
    protocol = benchmark.Protocol("class", TASKS, scores.retrieval_depth(data.train.labels))
    return next(
        benchmark.run_benchmark(data, protocol, Settings(SETTING, **changes), [seed], [], out, run_job, lambda *_: None)
    )


def row(group, name, pending):
    from hpq_edge.evaluation.benchmark import summary

    mean = summary([result.get() for result in pending])["method"]
    return group, name, *(f"{mean[key]:.1f} ± {mean['spread'][key]:.1f}" for key in ("code_acc", "code_bwt", "map"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(options.cores) as pool:
        queued = [
            (
                group,
                name,
                [pool.apply_async(run, (options.folder, options.out, changes, seed)) for seed in range(options.seeds)],
            )
            for group in options.groups
            for name, changes in GROUPS[group].items()
        ]
        print_table(["varied", "choice", "ACC of codes", "BWT of codes", "mAP"], (row(*entry) for entry in queued))
