"""One `hpq-edge train` round against a frozen model and faiss: mAP of test images on the training images' codes.

python benchmarks/learning.py DATA/cifar10 DATA/eurosat DATA/cifar100:100 --scope backbone --minutes 10
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from common import hpq_edge, linked, print_table
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.peers import faiss_rankings
from hpq_edge.evaluation.tasks import read_dataset
from hpq_edge.retrieval import directions


def measure(name, images, train_options, work):
    folder, _, depth = name.partition(":")
    data, state = read_dataset(Path(folder), 128, lambda *_: None), work / Path(folder).name
    labels = data.test.labels, data.train.labels
    depth = int(depth or scores.retrieval_depth(data.train.labels))
    shutil.rmtree(work / "unlabelled", ignore_errors=True)
    unlabelled = linked(work / "unlabelled", data.train.paths[:images])

    def encoded():
        hpq_edge("export", "--state", state, "--out", work / "bundle")
        encoder = Encoder(work / "bundle", threads=0)
        return encoder.encode(data.test.images), encoder.encode(data.train.images)

    def mean_ap(distances):
        return scores.mean_average_precision(scores.nearest(distances, len(labels[0]), depth)[1], *labels)

    test, train = encoded()
    rankings = faiss_rankings(test.features, train.features, 24, depth)
    peer = max(scores.mean_average_precision(ranked, *labels) for ranked in rankings.values())
    space = directions(np.vstack([test.features, train.features]))
    frozen = mean_ap(scores.by_cosine(space[: len(labels[0])], space[len(labels[0]) :]))

    started = time.monotonic()
    [result] = hpq_edge("train", unlabelled, "--state", state, *train_options)
    seconds = time.monotonic() - started
    test, train = encoded()
    ours = mean_ap(scores.by_code(test.table, train.code))
    return f"{Path(folder).name} @{depth}", frozen, peer, ours, round(seconds), result["accepted"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `hpq-edge train`.", allow_abbrev=False
    )
    parser.add_argument("sets", nargs="+", metavar="DIR[:DEPTH]", help="holds train/CLASS/ and test/CLASS/")
    parser.add_argument("--images", type=int, help="train on this many; all are still stored and searched")
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the states")
    options, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (measure(name, options.images, rest, options.keep or Path(scratch)) for name in options.sets)
        print_table(["set", "frozen, 1,280 floats", "faiss, 24 bits", "ours, 24 bits", "seconds", "accepted"], rows)
