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
from hpq_edge.evaluation.sequence import RunJob, Sequence
from hpq_edge.evaluation.tasks import Dataset, Split, split_into_tasks
from hpq_edge.job import Progress
from hpq_edge.settings import Settings

FIGURES = ("acc", "maa", "bwt", "map", "probe", "code_acc", "code_maa", "code_bwt")
UNPROTECTED = {"replay": "none", "strategy": [], "gate": False}


@dataclass(frozen=True)
class Protocol:
    split: Split
    tasks: int
    depth: int  # of mAP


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
    """One record for each seed and contestant, as it is finished."""
    for seed in seeds:
        seeded = Settings(settings.chosen, seed=seed)
        tasks = split_into_tasks(data, protocol.split, protocol.tasks, seed)
        folder = work.absolute() / _identity(data, protocol, seeded)
        sequence = Sequence(data, tasks, seeded, folder, run_job, progress, protocol.depth)
        pools = [task.train for task in tasks]
        contestants: dict[str, tuple[dict[str, Any], list[np.ndarray]]] = {
            "frozen": ({}, []),
            "finetune": (UNPROTECTED, pools),
            "joint": (UNPROTECTED, [np.sort(np.concatenate(pools))]),
            "method": ({}, pools),
        }
        if "faiss" in baselines:
            yield {"name": "faiss", "seed": seed, **_faiss(sequence)}
        for name, (changes, own_pools) in contestants.items():
            if name in (*baselines, "method"):
                yield {"name": name, "seed": seed, **sequence.run(name, changes, own_pools)}
        shutil.rmtree(folder / "start", ignore_errors=True)


def summary(records: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each contestant's means over the seeds, with the standard deviations under `spread`."""
    result = {}
    for name in dict.fromkeys(record["name"] for record in records):
        own = [record for record in records if record["name"] == name]
        columns = {key: [record[key] for record in own] for key in FIGURES if key in own[0]}
        result[name] = {key: round(float(np.mean(values)), 2) for key, values in columns.items()} | {
            "spread": {key: round(float(np.std(values, ddof=len(own) > 1)), 2) for key, values in columns.items()}
        }
    return result


def _faiss(sequence: Sequence) -> dict[str, Any]:
    """Its best index, trained on all the training images at once."""
    from hpq_edge.evaluation.peers import faiss_rankings  # faiss is slow to load, and only this needs it

    train, test = sequence.look(sequence.first_generation())
    model, labels = sequence.settings.model(), (sequence.data.test.labels, sequence.data.train.labels)
    bits = math.ceil(model.codebooks * math.log2(model.codewords))
    rankings = faiss_rankings(test.features, train.features, bits, sequence.depth)
    maps = {recipe: scores.mean_average_precision(ranked, *labels) for recipe, ranked in rankings.items()}
    return {"map": max(maps.values()), "indexes": maps} if maps else {}


def _identity(data: Dataset, protocol: Protocol, settings: Settings) -> str:
    """Work is resumed only where the images, the protocol and every setting are the same."""
    digest = hashlib.blake2b(json.dumps(asdict(protocol)).encode(), digest_size=8)
    digest.update(msgspec.json.encode((settings.model(), settings.training)))
    for part in (data.train, data.test):
        for array in (part.images, part.labels, part.domains):
            digest.update(array.data)
    return digest.hexdigest()
