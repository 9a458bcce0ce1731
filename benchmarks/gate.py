"""Whether the gate, which sees no labels, agrees with them.

python benchmarks/gate.py DATA/cifar10 --images 2000

Each round starts from a generation that one default head round has made.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from common import print_table
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.tasks import read_dataset
from hpq_edge.images import to_jpeg
from hpq_edge.job import Job, RoundFolder, Sample
from hpq_edge.learn import gate
from hpq_edge.learn.quantizers.base import Quantizer
from hpq_edge.settings import Settings
from hpq_export.jobs import run_job

BACKBONE = {"scope": "backbone", "epochs": 4, "head_steps": 600}
CARELESS = {**BACKBONE, "size": 96, "frozen_stages": 0, "train_norms": True, "backbone_rate": 5e-4, "head_steps": 0}
ROUNDS = {
    "head": {"scope": "head", "head_steps": 300, "seed": 1},
    "backbone": BACKBONE,
    "backbone, no teacher": {**BACKBONE, "teacher": "none"},
    "careless": {**CARELESS, "teacher": "none"},
    "backbone at 15 times the rate": {**BACKBONE, "teacher": "none", "backbone_rate": 3e-3},
    "collapsed codebooks": {"scope": "head", "head_steps": 20},
    "diverged": {"scope": "head", "head_steps": 20, "head_rate": 1e30},
    "dark noise": {"scope": "head"},
}


def collapse(quantizer, vectors):
    quantizer.words.data[:] = quantizer.words.data[:, :1].clone()


def run(path, parent, images, chosen):
    """The gate's verdict is recorded but not enforced, so that a refused candidate can be scored too."""
    folder, settings, verdicts, judge = RoundFolder(path), Settings(chosen, precision="fp32"), [], gate.judge

    def lenient(*arguments):
        verdicts.append(judge(*arguments))
        return verdicts[0]._replace(accepted=True)

    kind, samples = "round" if parent else "first", [Sample(image=to_jpeg(image), scene=0) for image in images]
    folder.write_job(Job(kind=kind, model=settings.model(), training=settings.training, parent=parent), samples)
    settle = collapse if "collapsed" in path.name else Quantizer.settle
    with mock.patch.object(gate, "judge", lenient), mock.patch.object(Quantizer, "settle", settle):
        outcome = run_job(folder, lambda *_: None)
    return verdicts[0] if verdicts else outcome, folder.candidate


def labelled_scores(candidate, data, count):
    if not candidate.exists():
        return "", ""
    encoder, labels = Encoder(candidate), (data.test.labels, data.train.labels[:count])
    test, train = encoder.encode(data.test.images), encoder.encode(data.train.images[:count])
    ranked = scores.nearest(scores.by_code(test.table, train.code), len(test.code), scores.retrieval_depth(labels[1]))[
        1
    ]
    accuracy = scores.knn_accuracy(scores.by_cosine(test.features, train.features), *labels)
    return accuracy, scores.mean_average_precision(ranked, *labels)


def rows(data, count, work):
    images = data.train.images[:count]
    _, first = run(work / "first", None, [], {})
    verdict, live = run(work / "live", str(first), images, {"scope": "head", "head_steps": 300})
    yield "the live generation", *labelled_scores(live, data, count), "", ""
    for name, chosen in ROUNDS.items():
        noise = np.random.default_rng(0).normal(12, 8, images[:500].shape).clip(0).astype(np.uint8)
        verdict, candidate = run(work / name, str(live), noise if name == "dark noise" else images, chosen)
        yield (
            name,
            *labelled_scores(candidate, data, count),
            "accepted" if verdict.accepted else "refused",
            verdict.reason,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dataset = read_dataset(options.folder, 128, lambda *_: None)
        print_table(["round", "kNN", "mAP", "gate", "its reason"], rows(dataset, options.images, Path(scratch)))
