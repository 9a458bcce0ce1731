"""The stages in which a round trains the backbone and the head: how long each runs, and with which strategies."""

import copy
import functools
import math

import msgspec
import numpy as np
import torch
from torch import Tensor

from hpq_edge import methods
from hpq_edge.learn import gate
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.lesson import Lesson, frozen_copy
from hpq_edge.learn.loop import MIN_BATCH, steps_for, train
from hpq_edge.learn.material import Material
from hpq_edge.learn.memories import Memories
from hpq_edge.learn.model import Model
from hpq_edge.learn.positives import find_positives
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.teacher import FollowTeacher, RankLikeTeacher
from hpq_edge.learn.views import FeatureViews, ImageViews, Views
from hpq_edge.retrieval import directions
from hpq_edge.settings import TrainingSettings

HEAD_BATCH = 256
MIN_HEAD_STEPS = 400
BACKBONE_BATCH = 64
BACKBONE_EPOCHS = 10
MIN_BACKBONE_STEPS = 600
MAX_EPOCHS = 150  # however long the budget: a small pool would only be memorised
TRUSTED_POOL = 4000


class Stages:
    def __init__(
        self, model: Model, material: Material, settings: TrainingSettings, budget: Budget, memories: Memories
    ) -> None:
        self.model, self.material, self.settings = model, material, settings
        self.budget, self.memories = budget, memories
        self.steps: dict[str, float] = {}
        self._previous = frozen_copy(model) if model.rounds and settings.strategy else None
        self._strategies: dict[str, Strategy] = {}  # by the owner's name among the memories

    def find_positives(self, features: np.ndarray) -> np.ndarray:
        """Before any stage. Returns the directions that they were found by."""
        own = self.material
        space = gate.reference_of(features, None if own.taught is None else own.taught.cpu().numpy())
        self.positives = find_positives(
            own.tensor(space), own.samples, torch.cat([own.pool, own.replay]), self.settings
        )
        return space

    def trust_neighbours(self, features: np.ndarray) -> None:
        """Those of a taught backbone are far more often right, so a head can take more and draw them closer."""
        wider = {"neighbours": 2 * self.settings.neighbours, "temperature": 1.5 * self.settings.temperature}
        self.settings = msgspec.structs.replace(self.settings, **wider)
        self.find_positives(features)

    def train_backbone(self, features: Tensor, augment: Augment | None, seconds_a_pass: float) -> None:
        """It leaves time for the passes over the images that follow."""
        # A cold head's gradients would scatter the pretrained features.
        self.train_head(features[None], False, self.budget.left() / 20)
        material, pretrained = self.material, self.model.settings.weights != "random"
        lesson = self._lesson(ImageViews(torch.from_numpy(material.images), augment, material.device), BACKBONE_BATCH)
        # The contrastive loss alone throws away all that 24 bits do not need: with no teacher, it teaches itself.
        targets = material.tensor(directions((features if material.taught is None else material.taught).cpu().numpy()))
        names, taught = self.settings.strategy, material.taught is not None
        helpers = self._start_strategies(lesson, [name for name in names if not (taught and name == "auto")])
        if taught and "auto" in names and self._previous:
            helpers.append(RankLikeTeacher(lesson, targets))
        if taught or pretrained:
            helpers.append(FollowTeacher(lesson, targets, features))
        steps = steps_for(self.settings.epochs or MAX_EPOCHS, lesson)
        if not (self.settings.epochs or self.settings.minutes):
            steps = min(steps, max(MIN_BACKBONE_STEPS, steps_for(BACKBONE_EPOCHS, lesson)))
        seconds = self.budget.left() - min(self.budget.left() / 2, 4 * seconds_a_pass + 12)
        report = functools.partial(self.budget.progress, "training the backbone")
        before = copy.deepcopy(self.model.backbone)
        self.steps["backbone_steps"] = train(lesson, helpers, steps, seconds, report)
        if pretrained:
            # What a small pool teaches is mostly true of that pool alone, so the backbone moves only part of the way.
            self.model.backbone.move_back(before, 1 - min(1, math.sqrt(len(material.pool) / TRUSTED_POOL)))

    def train_head(self, views: Tensor, main: bool, seconds: float) -> None:
        """Strategies and `epochs` apply to the round's main training, not to the head's fitting around it."""
        lesson = self._lesson(FeatureViews(views), HEAD_BATCH)
        steps = min(self.settings.head_steps // (1 if main else 2), max(MIN_HEAD_STEPS, steps_for(MAX_EPOCHS, lesson)))
        if main and self.settings.epochs:
            steps = steps_for(self.settings.epochs, lesson)
        strategies = self._start_strategies(lesson, list(self.settings.strategy)) if main else []
        report = functools.partial(self.budget.progress, "training the head")
        self.steps["head_steps"] = train(lesson, strategies, steps, seconds, report)

    def remember(self, kept: Tensor) -> None:
        for owner, strategy in self._strategies.items():
            self.memories.put(owner, strategy.remember(kept))

    def _lesson(self, views: Views, batch: int) -> Lesson:
        own, batch = self.material, max(MIN_BATCH, self.settings.batch or batch)
        return Lesson(self.model, views, self.positives, own.keys, own.pool, own.replay, batch, self.settings)

    def _start_strategies(self, lesson: Lesson, names: list[str]) -> list[Strategy]:
        for name in ("der" if name == "auto" else name for name in names):
            owner = f"{name}.{'backbone' if lesson.trains_backbone else 'head'}"
            self._strategies[owner] = methods.load("strategies", name)(lesson, self._previous, self.memories.get(owner))
        return list(self._strategies.values())
