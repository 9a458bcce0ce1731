"""Search of an archive that many generations wrote: old codes, ranking together, and the cost of a query.

python benchmarks/generations.py DATA/cifar100 --scope backbone --epochs 14 --bundles DIR

Each of ten tasks is stored with the generation that is live when it arrives, and then has its round, as in the daemon.
No thumbnails are kept. With `--bundles`, the rounds' results are left in DIR, and a second run imports them from there.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from common import hpq_edge, linked, print_table, serving, store_codes
from hpq_device.models.cache import Models
from hpq_device.records import Selection
from hpq_device.search.crops import Crop
from hpq_device.search.service import SearchService
from hpq_device.store import samples
from hpq_device.store.folder import State
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.peers import faiss_rankings
from hpq_edge.evaluation.tasks import read_dataset, split_into_tasks
from hpq_edge.images import to_jpeg
from hpq_edge.job import Kept, Sample

DEPTH, QUERIES, REPLAY = 100, 500, 2000


def stream(state, name, folder):
    hpq_edge(
        "daemon",
        "--once",
        "--no-train",
        "--port",
        0,
        "--state",
        state,
        "--stream",
        f"{name}={folder}",
        "--set",
        "thumbnails=false",
        "--set",
        "pool_size=16",
    )


def mean_ap(state, data, queries, labels_of, stream=None):
    search = SearchService(Models(State(state)))
    hits = (search.by_picture([(Crop(None), data.test.images[query])], DEPTH, Selection(stream)) for query in queries)
    labels = np.array([[labels_of[hit.stream][hit.frame] for hit in some] for some in hits])
    return scores.mean_average_precision(labels, data.test.labels[queries], np.arange(len(data.classes)))


def stand_in_for_replay(state, data, tasks):
    """An imported generation brings no replay buffer, which the bridge is fitted on: this is one of the same size."""
    chosen = np.concatenate([task.train[: min(1000, REPLAY // len(tasks))] for task in tasks])
    with State(state).writing(0) as db, db:
        db.execute("DELETE FROM samples")
        images = [Sample(image=to_jpeg(data.train.images[index]), scene=0) for index in chosen]
        samples.keep_after_round(db, images, [Kept(index, "medium", 0) for index in range(len(images))])


def quality(data, work, bundles, train_options):
    tasks, state = split_into_tasks(data, "class", 10, 0), work / "state"
    labels_of = {f"task{n}": data.train.labels[task.train] for n, task in enumerate(tasks)}
    hpq_edge("export", "--state", state, "--out", work / "first")
    frozen = Models(State(state)).encoder()
    for number, task in enumerate(tasks):
        folder = linked(work / f"task{number}", [data.train.paths[index] for index in task.train])
        stream(state, folder.name, folder)
        if bundles and (bundles / str(number)).exists():
            hpq_edge("generations", "import", bundles / str(number), "--state", state)
            stand_in_for_replay(state, data, tasks[: number + 1])
        else:
            hpq_edge("train", folder, "--state", state, *train_options)
            hpq_edge("export", "--state", state, "--out", (bundles or work) / str(number), "--weights")
        if number == 0:  # the first task again, in a copy of the state's first trained generation
            stream(state, "again", folder)
            labels_of["again"] = labels_of["task0"]
            before = [mean_ap(state, data, task.test, labels_of, name) for name in ("task0", "again")]
    stream(state, "nothing", linked(work / "nothing", []))  # the daemon retires what is due
    for generation, name in enumerate(("task0", "again")):
        kept = hpq_edge("generations", "--state", state)[generation]["kept"]
        after = mean_ap(state, data, tasks[0].test, labels_of, name)
        yield f"generation {generation}'s codes of the first task, at first", before[generation]
        yield f"the same after the last round ({kept})", f"{after:.1f} ({after / before[generation]:.1%})"
    hpq_edge("delete", "--state", state, "--stream", "again")
    queries = np.arange(QUERIES)
    yield "the whole archive", mean_ap(state, data, queries, labels_of)
    asked, stored = frozen.encode(data.test.images[queries]).features, frozen.encode(data.train.images).features
    for name, trained_on in (("the first task", tasks[0].train), ("everything", slice(None))):
        rankings = faiss_rankings(asked, stored, 24, DEPTH, trained_on).values()
        labels = data.test.labels[queries], data.train.labels
        yield f"faiss trained on {name}", max(scores.mean_average_precision(ranked, *labels) for ranked in rankings)


def query_cost(data, work, bundles, counts):
    """The same number of random codes, under one generation and spread over fifty, through HTTP."""
    one, fifty = work / "one", work / "fifty"
    sources = sorted(path for path in bundles.iterdir() if path.name.isdecimal())
    hpq_edge("generations", "import", sources[-1], "--state", one)
    for number in range(50):
        hpq_edge(
            "generations",
            "import",
            sources[number // 5],
            "--state",
            fifty,
            "--set",
            "kept_backbones=50",
            "--set",
            "kept_generations=50",
        )
    for state, generations in ((one, 1), (fifty, 50)):
        store_codes(state, range(generations), counts[0] // generations)
        stream(state, "nothing", work / "nothing")
    for more, count in zip(np.diff(counts, prepend=counts[0]), counts, strict=True):
        for state, generations in ((one, 1), (fifty, 50)):
            store_codes(state, range(generations), int(more) // generations)
        times, idle = [[], []], ("--stream", work / "nothing")
        with serving(one, *idle) as first, serving(fifty, *idle) as second:
            connections = first.connect(), second.connect()
            for image in map(to_jpeg, data.test.images[:300]):
                for ask, own in zip(connections, times, strict=True):
                    started = time.perf_counter()
                    assert ask("/v1/search", image)[0] == 200
                    own.append(1000 * (time.perf_counter() - started))
        first, second = map(statistics.median, times)
        yield (
            f"{count:,}",
            f"{first:.2f}",
            f"{second:.2f}",
            second / first,
            sum(path.stat().st_size for path in fifty.glob("generations/**/*")) // 10**6,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `train`.", allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bundles", type=Path)
    parser.add_argument("--only", choices=["quality", "cost"])
    options, rest = parser.parse_known_args()
    dataset = read_dataset(options.folder, 128, lambda *_: None)
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "cost":
            print_table(["search of", f"mAP @{DEPTH}"], quality(dataset, Path(scratch), options.bundles, rest))
        if options.only != "quality":
            shutil.rmtree(Path(scratch, "nothing"), ignore_errors=True)
            linked(Path(scratch, "nothing"), [])
            header = ["moments", "one generation, ms", "fifty, ms", "ratio", "MB of the fifty"]
            rows = query_cost(dataset, Path(scratch), options.bundles or Path(scratch), [15_000, 150_000, 1_000_000])
            print_table(header, rows)
