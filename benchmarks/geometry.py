"""Lorentz codebooks beside spherical and Euclidean ones, with the same number of trials for each.

python benchmarks/geometry.py DATA/cifar10 DATA/cifar100:100

A trial trains a head on the frozen backbone's features, and is scored by mAP. The best of each geometry is run again.
"""

import argparse
import functools
import itertools
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from common import print_table
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.tasks import read_dataset
from hpq_edge.learn import lorentz
from hpq_edge.learn.augment import Augment, as_input
from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.loop import train
from hpq_edge.learn.model import Head, Model
from hpq_edge.learn.positives import find_positives
from hpq_edge.learn.quantizers import base
from hpq_edge.learn.quantizers.euclidean import EuclideanQuantizer
from hpq_edge.learn.quantizers.lorentz import CLIP, LorentzQuantizer
from hpq_edge.learn.quantizers.spherical import SphericalQuantizer
from hpq_edge.learn.views import FeatureViews
from hpq_edge.retrieval import directions
from hpq_edge.settings import Settings

STEPS = 600


class Variant(LorentzQuantizer):
    """The Lorentz quantizer with another clip radius, gain, curvature or hierarchy."""

    def __init__(self, *shape, clip=CLIP, gain=1.0, curvature=1.0, hierarchy=None):
        self.hierarchy = hierarchy
        super().__init__(*shape)
        self.gain, self.clip = gain, torch.tensor(clip)
        self.log_curvatures.data.fill_(math.log(curvature))
        if hierarchy == "codebooks":  # coarse ones near the origin, fine ones far out
            self.clip = torch.linspace(clip / 2, clip * 3 / 2, self.codebooks)[:, None]

    def initial_words(self, directions):
        words = super().initial_words(directions)
        if self.hierarchy == "codewords":  # two parents near the origin, and their children further out
            children = F.normalize(directions[:, :2].repeat(1, 3, 1) + directions[:, 2:], dim=-1)
            words.data.copy_(lorentz.expmap0(torch.cat([directions[:, :2] / 4, children], 1), torch.ones(()), CLIP))
        return words

    def embed(self, vectors):
        return lorentz.expmap0(vectors * self.gain, self.curvatures(), self.clip)


def trials():
    """Each is a geometry, what it changes, a quantizer, and the temperatures of the loss and of the assignment."""
    for temperature, changes in [
        (1, {}),
        (2, {}),
        (1, {"clip": 0.75}),
        (4, {"clip": 3.0}),
        (2, {"clip": 3.0, "gain": 0.25}),
        (2, {"curvature": 0.1}),
        (4, {"curvature": 3.0}),
        (2, {"hierarchy": "codebooks"}),
        (2, {"hierarchy": "codewords"}),
    ]:
        text = "".join(f", {name} {value}" for name, value in changes.items())
        yield "lorentz", f"temperature {temperature}{text}", functools.partial(Variant, **changes), temperature, 0.2
    for name, quantizer in (("spherical", SphericalQuantizer), ("euclidean", EuclideanQuantizer)):
        for temperature, assignment in itertools.product((1, 2, 3), (0.1, 0.2, 0.5)):
            yield name, f"temperature {temperature}, assignment {assignment}", quantizer, temperature, assignment


class Bench:
    """One set's frozen features, on which each trial trains a head."""

    def __init__(self, name, images):
        folder, _, depth = name.partition(":")
        data, self.model = read_dataset(Path(folder), 128, lambda *_: None), Model(Settings().model())
        self.labels = data.test.labels, data.train.labels
        self.depth = int(depth or scores.retrieval_depth(data.train.labels))
        self.name, augment = f"{Path(folder).name} @{self.depth}", Augment(0.5, 0.2, torch.device("cpu"))
        self.test, self.train = self.features(data.test.images), self.features(data.train.images)
        self.pool = torch.arange(min(images, len(self.train)))
        views = [self.features(data.train.images[:images], augment) for _ in range(2)]
        self.views = FeatureViews(torch.stack([self.train[:images], *views]))
        space, settings = directions(self.train[:images].numpy()), Settings(positives=["augmentation", "neighbours"])
        self.positives = find_positives(torch.from_numpy(space), self.pool, self.pool, settings.training)

    def features(self, images, view=as_input):
        return in_batches(lambda part: self.model.backbone(view(part)), torch.from_numpy(images), 32)

    def score(self, quantizer, temperature, assignment, seed):
        torch.manual_seed(seed)
        base.ASSIGNMENT_TEMPERATURE = assignment
        head = self.model.head = Head(self.model.backbone.width, self.model.settings)
        head.quantizer, settings = quantizer(8, 8, 16), Settings(temperature=temperature).training
        head.centre_on(self.train)
        learner = Learner(self.model, self.views, self.positives, self.pool, self.pool, self.pool[:0], 256, settings)
        train(learner, [], STEPS, math.inf, lambda _: None)
        test, stored = (in_batches(head.table, part, 1024).numpy() for part in (self.test, self.train))
        ranked = scores.nearest(scores.by_code(test, stored.argmin(2)), len(test), self.depth)[1]
        return scores.mean_average_precision(ranked, *self.labels)


def rows(benches, seeds):
    best = {}
    for geometry, text, *trial in trials():
        maps = [bench.score(*trial, seed=0) for bench in benches]
        best[geometry] = max(best.get(geometry, (0,)), (sum(maps), text, trial))
        yield geometry, text, *maps
    for geometry, (_, text, trial) in best.items():
        maps = [[bench.score(*trial, seed=seed) for seed in range(1, 1 + seeds)] for bench in benches]
        yield f"**{geometry}**", f"{text}, on new seeds", *(f"{np.mean(m):.1f} ± {np.std(m, ddof=1):.1f}" for m in maps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="DIR[:DEPTH]")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    sets = [Bench(name, options.images) for name in options.sets]
    print_table(["geometry", "trial", *(bench.name for bench in sets)], rows(sets, options.seeds))
