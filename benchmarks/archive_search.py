"""What a user gets: tasks go through `daemon --once` one after another, and then `search` is scored, beside faiss.

python benchmarks/archive_search.py DATA/cifar10 DATA/cifar100:100 DATA/eurosat DATA/pacs --long-round
"""

import argparse
import contextlib
import json
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import psutil
from PIL import Image

from common import hpq_edge, linked, print_table, serving
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation import scores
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
    """As JPEGs: at half the size, or at one and a half times where that would leave under 32 pixels."""
    folder.mkdir()
    for number, path in enumerate(paths):
        with Image.open(path) as image:
            factor = 0.5 if min(image.size) >= 64 else 1.5
            copy = image.convert("RGB").resize([round(side * factor) for side in image.size], Image.BICUBIC)
        copy.save(folder / f"{number}.jpg", quality=90)
    return folder


def hits_for(state, folder, k):
    """For each file, in the order of their numbers."""
    records = hpq_edge("search", folder, "-k", k, "--state", state)
    return [record["hits"] for record in sorted(records, key=lambda record: int(Path(record["query"]).stem))]


def long_round(state, nothing):
    """Leaves a daemon running until its own backbone round and refresh have ended. Returns the trainer's peak MB.

    It may train all the time, which spares the half hour in which it would save up its share.
    """
    [before], peak = hpq_edge("status", "--state", state), 0
    with serving(state, "--stream", nothing, "--set", "training_share=1") as daemon:
        quiet_seconds = 0
        while quiet_seconds < 5:
            time.sleep(1)
            status = json.loads(daemon.connect()("/v1/status")[1])
            quiet_seconds = 0 if status["training"] or status["rounds"] == before["rounds"] else quiet_seconds + 1
            with contextlib.suppress(psutil.Error):
                peak = max([peak, *(child.memory_info().rss for child in daemon.process.children())])
    return peak // 10**6


class Stream:
    """One labelled set, and a state folder that its tasks go into."""

    def __init__(self, folder, work):
        self.data, self.work, self.state = read_dataset(folder, 128, lambda *_: None), work, work / "state"
        self.image_of = {}  # by the path under which the daemon read it
        self.labels = self.data.test.labels[:QUERIES], self.data.train.labels
        self.unseen = linked(work / "unseen", self.data.test.paths[:QUERIES])
        self.copies = resized_copies(work / "copies", self.data.train.paths[:COPIES])

    def encoded(self):
        """The queries and the stored images, by the live generation."""
        hpq_edge("export", "--state", self.state, "--out", self.work / "bundle")
        encoder = Encoder(self.work / "bundle", threads=0)
        return encoder.encode(self.data.test.images[:QUERIES]), encoder.encode(self.data.train.images)

    def faiss_score(self):
        rankings = faiss_rankings(*(encoding.features for encoding in self.encoded()))
        return max(scores.mean_average_precision(ranked, *self.labels) for ranked in rankings)

    def feed(self, task_count, daemon_options):
        for number, task in enumerate(split_into_tasks(self.data, "class", task_count, 0)):
            folder = linked(self.work / f"task{number}", [self.data.train.paths[image] for image in task.train])
            self.image_of |= {str(path): task.train[int(path.stem)] for path in folder.iterdir()}
            hpq_edge("daemon", "--once", "--stream", folder, "--state", self.state, "--port", 0, *daemon_options)

    def search_scores(self, peer):
        hits = hits_for(self.state, self.unseen, DEPTH)
        ranked = np.array([[self.image_of[hit["source"]] for hit in some] for some in hits])
        ours = scores.mean_average_precision(ranked, *self.labels)
        copies = [some[0] for some in hits_for(self.state, self.copies, 1)]
        found = [hit["match"] and self.image_of[hit["source"]] == image for image, hit in enumerate(copies)]
        return peer, ours, f"{ours - peer:+.1f}", percent(found), percent([some[0]["match"] for some in hits])

    def code_score(self, depth):
        """By the live generation's 24 bits alone."""
        queries, stored = self.encoded()
        ranked = scores.nearest(scores.by_code(queries.table, stored.code), len(queries.code), depth)[1]
        return f"{scores.mean_average_precision(ranked, *self.labels):.1f} @{depth}"


def percent(flags):
    return f"{np.mean(flags):.1%}"


def rows(options, daemon_options, work):
    for name in options.sets:
        folder, _, depth = name.partition(":")
        name = Path(folder).name
        stream = Stream(Path(folder), work / name)
        depth = int(depth or scores.retrieval_depth(stream.data.train.labels))
        peer, started = stream.faiss_score(), time.monotonic()
        stream.feed(options.tasks, daemon_options)
        seconds = round(time.monotonic() - started)
        yield name, "the tasks", seconds, *stream.search_scores(peer), stream.code_score(depth)
        if options.long_round:
            started = time.monotonic()
            megabytes = long_round(stream.state, linked(work / name / "nothing", []))
            after, seconds = f"a long round, in {megabytes:,} MB", round(time.monotonic() - started)
            yield name, after, seconds, *stream.search_scores(peer), stream.code_score(depth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the daemon.", allow_abbrev=False)
    parser.add_argument("sets", nargs="+", metavar="DIR[:DEPTH]", help="DEPTH is for the 24 bits alone")
    parser.add_argument("--tasks", type=int, default=3)
    parser.add_argument("--long-round", action="store_true", help="score again after the daemon's own backbone round")
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the states")
    options, rest = parser.parse_known_args()
    header = ["set", "after", "seconds", "faiss", "ours", "lead", "copies match", "unseen match", "24 bits alone"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(header, rows(options, rest, options.keep or Path(scratch)))
