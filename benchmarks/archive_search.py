"""What a user gets: tasks go through `daemon --once` one after another, and then `search` is scored, beside faiss.

python benchmarks/archive_search.py DATA/cifar10 DATA/pacs --scope backbone --minutes 1.5
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from PIL import Image

from common import hpq_edge, linked, print_table
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation.scores import mean_average_precision
from hpq_edge.evaluation.tasks import read_dataset, split_into_tasks
from hpq_edge.retrieval import unit

DEPTH, QUERIES, COPIES = 200, 1000, 300
# Each takes 64 bytes an image. We take 62: the issued code's 3, and an entry's code, place and descriptor.
FAISS_INDEXES = ("PCA512,RR512,PQ128x4np", "PCA128,RR128,SQ4", "PCA64,SQ8")


def faiss_rankings(queries, stored):
    """By each index and metric, trained on all that is stored."""
    centre = unit(stored).mean(0)
    queries, stored = unit(unit(queries) - centre), unit(unit(stored) - centre)
    for recipe in FAISS_INDEXES:
        index = faiss.index_factory(stored.shape[1], recipe)
        index.train(stored)
        index.add(stored)
        for metric in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT):
            faiss.downcast_index(index.index).metric_type = metric
            yield index.search(queries, DEPTH)[1]


def resized_copies(folder, paths):
    """As JPEGs: at half the size, or at twice where that would leave under 64 pixels."""
    folder.mkdir()
    for number, path in enumerate(paths):
        with Image.open(path) as image:
            factor = 0.5 if min(image.size) >= 128 else 2
            copy = image.convert("RGB").resize([round(side * factor) for side in image.size], Image.BICUBIC)
        copy.save(folder / f"{number}.jpg", quality=90)
    return folder


def hits_for(state, folder, k):
    """For each file, in the order of their numbers."""
    records = hpq_edge("search", folder, "-k", k, "--state", state)
    return [record["hits"] for record in sorted(records, key=lambda record: int(Path(record["query"]).stem))]


def measure(folder, options, daemon_options, work):
    data, state = read_dataset(folder, 128, lambda *_: None), work / "state"
    hpq_edge("export", "--state", state, "--out", work / "frozen")
    tasks = split_into_tasks(data, "class", options.tasks, 0)
    streamed = [task.train[task.train < options.images] for task in tasks]
    stored = np.concatenate(streamed)

    started, place_of = time.monotonic(), {}
    for number, images in enumerate(streamed):
        task = linked(work / f"task{number}", [data.train.paths[image] for image in images])
        place_of |= {str(path): len(place_of) + int(path.stem) for path in task.iterdir()}
        [status] = hpq_edge("daemon", "--once", "--stream", task, "--state", state, "--port", 0, *daemon_options)
    seconds = time.monotonic() - started

    labels = data.test.labels[:QUERIES], data.train.labels[stored]
    hits = hits_for(state, linked(work / "unseen", data.test.paths[:QUERIES]), DEPTH)
    ours = mean_average_precision(np.array([[place_of[hit["source"]] for hit in some] for some in hits]), *labels)
    frozen = Encoder(work / "frozen", threads=0)
    features = frozen.encode(data.test.images[:QUERIES]).features, frozen.encode(data.train.images[stored]).features
    peer = max(mean_average_precision(ranked, *labels) for ranked in faiss_rankings(*features))

    copies = hits_for(state, resized_copies(work / "copies", data.train.paths[:COPIES]), 1)
    copies_found = [hit["match"] and stored[place_of[hit["source"]]] == image for image, (hit,) in enumerate(copies)]
    return (
        folder.name,
        len(stored),
        f"{status['generation']} of {status['rounds']}",
        round(seconds),
        peer,
        ours,
        f"{ours - peer:+.1f}",
        f"{np.mean(copies_found):.1%}",
        f"{np.mean([some[0]['match'] for some in hits]):.1%}",
    )


def rows(options, daemon_options, work):
    for folder in options.sets:
        shutil.rmtree(work / folder.name, ignore_errors=True)
        yield measure(folder, options, daemon_options, work / folder.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the daemon.", allow_abbrev=False)
    parser.add_argument("sets", nargs="+", type=Path, metavar="DIR", help="holds train/CLASS/ and test/CLASS/")
    parser.add_argument("--tasks", type=int, default=3)
    parser.add_argument("--images", type=int, default=6000, help="the most that are streamed, in all")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the states")
    options, rest = parser.parse_known_args()
    header = ["set", "images", "rounds live", "seconds", "faiss", "ours", "lead", "copies match", "unseen match"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(header, rows(options, rest, options.keep or Path(scratch)))
