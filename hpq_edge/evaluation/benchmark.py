"""A whole evaluation: the chosen method beside its baselines, over some seeds."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpq_edge.evaluation import scores
from hpq_edge.evaluation.scorer import Scorer
from hpq_edge.evaluation.sequence import RunJob, TaskSequence
from hpq_edge.evaluation.tasks import Dataset, Split, split_into_tasks
from hpq_edge.job import Progress
from hpq_edge.settings import Settings

FIGURES = ("acc", "maa", "bwt", "map", "probe", "code_acc", "code_maa", "code_bwt")
UNPROTECTED = {"replay": "none", "strategy": [], "gate": False}  # settings with nothing against forgetting


@dataclass(frozen=True)
class Protocol:
    """How the dataset is split into tasks, and how many results mAP looks at."""

    split: Split
    tasks: int
    depth: int


def run_benchmark(
    data: Dataset,
    protocol: Protocol,
    settings: Settings,
    seeds: list[int],
    baselines: list[str],
    work: Path,
    run_job: RunJob,
    progress: Progress,
) -> Iterator[dict[str, Any]]:
    """Yield a record of scores for each seed and contestant, as it is finished.

    The contestants are "method", which trains with the settings as they are, and the chosen `baselines`.
    """
    for seed in seeds:
        seeded = Settings(settings.chosen, seed=seed)
        tasks = split_into_tasks(data, protocol.split, protocol.tasks, seed)
        folder = work.absolute() / _identity(data, protocol, seeded)
        scorer = Scorer(data, protocol.depth, seeded.training, progress)
        sequence = TaskSequence(data, tasks, seeded, folder, scorer, run_job, progress)
        pools = [task.train for task in tasks]
        # Each contestant's changes to the settings, and the pools of its rounds.
        contestants: dict[str, tuple[dict[str, Any], list[np.ndarray]]] = {
            "frozen": ({}, []),
            "finetune": (UNPROTECTED, pools),
            "joint": (UNPROTECTED, [np.sort(np.concatenate(pools))]),
            "method": ({}, pools),
        }
        if "faiss" in baselines:
            yield {"name": "faiss", "seed": seed, **_faiss_scores(sequence)}
        for name, (changes, round_pools) in contestants.items():
            if name == "method" or name in baselines:
                yield {"name": name, "seed": seed, **sequence.run(name, changes, round_pools)}
        shutil.rmtree(folder / "start", ignore_errors=True)


def summary(records: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each contestant's means over the seeds, with the standard deviations under "spread"."""
    result = {}
    for name in dict.fromkeys(record["name"] for record in records):
        runs = [record for record in records if record["name"] == name]
        columns = {figure: [run[figure] for run in runs] for figure in FIGURES if figure in runs[0]}
        means = {figure: round(float(np.mean(values)), 2) for figure, values in columns.items()}
        spread = {figure: round(_deviation(values), 2) for figure, values in columns.items()}
        result[name] = {**means, "spread": spread}
    return result


def _deviation(values: list[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def _faiss_scores(sequence: TaskSequence) -> dict[str, Any]:
    """Return the mAP of each faiss index and of the best, trained on all the training images at once."""
    from hpq_edge.evaluation.peers import faiss_rankings  # faiss is slow to load, and only this needs it

    train, test = sequence.scorer.outputs(sequence.first_generation())
    model = sequence.settings.model()
    bits = math.ceil(model.codebooks * math.log2(model.codewords))
    rankings = faiss_rankings(test.features, train.features, bits, sequence.scorer.depth)
    labels, stored_labels = sequence.data.test.labels, sequence.data.train.labels
    maps = {name: scores.mean_average_precision(ranked, labels, stored_labels) for name, ranked in rankings.items()}
    return {"map": max(maps.values()), "indexes": maps} if maps else {}


def _identity(data: Dataset, protocol: Protocol, settings: Settings) -> str:
    """Return the name of the work's folder: a hash, so that only work with the same inputs is resumed."""
    digest = hashlib.blake2b(json.dumps(asdict(protocol)).encode(), digest_size=8)
    digest.update(msgspec.json.encode((settings.model(), settings.training)))
    for part in (data.train, data.test):
        for array in (part.images, part.labels, part.domains):
            digest.update(array.data)
    return digest.hexdigest()
