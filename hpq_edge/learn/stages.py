"""The stages in which a round trains the backbone and the head: how long each runs, and with which strategies."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hpq_edge import methods
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.loop import MIN_BATCH, steps_for, train
from hpq_edge.learn.material import Material, Split
from hpq_edge.learn.memories import Memories
from hpq_edge.learn.model import Model
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.strategies.der import DarkExperienceReplay
from hpq_edge.learn.teacher_losses import TeacherRanking, TeacherRegression
from hpq_edge.learn.views import FeatureViews, ImageViews, Views
from hpq_edge.retrieval import directions
from hpq_edge.settings import TrainingSettings

AUTO_STRATEGY = "der"  # what the strategy `auto` means, unless a teacher trains the backbone
MAX_EPOCHS = 150  # however long the budget: a small pool would only be memorised
HEAD_BATCH = 256  # pool samples in a step, unless the setting `batch` says otherwise
MIN_HEAD_STEPS = 400  # MAX_EPOCHS never cuts a head's training below this
BACKBONE_BATCH = 64  # pool samples in a step, unless the setting `batch` says otherwise
BACKBONE_EPOCHS = 10  # of a round that is given neither epochs nor minutes
MIN_BACKBONE_STEPS = 600  # such a round takes more epochs to reach this
FULL_UPDATE_POOL = 4000  # after a smaller pool, the backbone keeps only part of its change

# The backbone stops early enough for the stages that follow it.
RESERVED_PASSES = 4  # over the images, for the head's features
EXPORT_SECONDS = 6
MAX_RESERVED_SHARE = 0.5  # of the time that is left


class TrainingSet(NamedTuple):
    """What a stage trains on."""

    material: Material
    split: Split
    positives: Positives
    teacher_features: Tensor | None


class StageResult(NamedTuple):
    """What a stage gives back. The weights that it trained are in the model."""

    measures: dict[str, float]
    strategies: dict[str, Strategy]  # by the owner's name among the memories


@dataclass(frozen=True)
class Stages:
    """Trains one model in place, a stage at a time."""

    model: Model
    previous: Model | None  # frozen before this round, if an earlier round trained it and a strategy may need it
    memories: Memories
    budget: Budget
    device: torch.device

    def train_head(self, data: TrainingSet, settings: TrainingSettings, views: Tensor) -> StageResult:
        """Train the head on cached features [views, N, D], as a head round's main stage: with its strategies."""
        seconds = self.budget.left()
        learner = self._learner(data, settings, FeatureViews(views), HEAD_BATCH)
        steps = steps_for(settings.epochs, learner) if settings.epochs else _head_steps(learner, settings.head_steps)
        strategies = self._start_strategies(learner, settings.strategy)
        report = functools.partial(self.budget.progress, "training the head")
        taken = train(learner, list(strategies.values()), steps, seconds, report)
        return StageResult({"head_steps": taken}, strategies)

    def fit_head(self, data: TrainingSet, settings: TrainingSettings, views: Tensor, seconds: float) -> StageResult:
        """Fit the head to cached features, before or after the backbone's stage, in half the steps.

        Of the strategies only DER takes part, since the others look at the previous backbone's features.
        """
        learner = self._learner(data, settings, FeatureViews(views), HEAD_BATCH)
        strategies: dict[str, Strategy] = {}
        if {"auto", "der"} & set(settings.strategy):
            # With nothing replayed, the head learns old scenes anew, and later rounds must hold it to that.
            memory = self.memories.get("der.head", {}) if len(learner.replay) else {}
            strategies["der.head"] = DarkExperienceReplay(learner, None, memory)
        report = functools.partial(self.budget.progress, "training the head")
        steps = _head_steps(learner, settings.head_steps // 2)
        return StageResult(
            {"head_steps": train(learner, list(strategies.values()), steps, seconds, report)}, strategies
        )

    def train_backbone(
        self,
        data: TrainingSet,
        settings: TrainingSettings,
        features: Tensor,
        augment: Augment | None,
        pass_seconds: float,
        head_seconds: float,
    ) -> StageResult:
        """Train the backbone and the head together, on images.

        `features` are the backbone's before training, and `pass_seconds` is how long it took to extract them.
        `head_seconds` is how long the head's warm-up took, as its last fit will.
        """
        views = ImageViews(torch.from_numpy(data.material.images), augment, self.device)
        learner = self._learner(data, settings, views, BACKBONE_BATCH)
        names = list(settings.strategy)
        if data.teacher_features is not None and "auto" in names:
            names.remove("auto")  # `TeacherRanking` takes its place
        strategies = self._start_strategies(learner, names)
        teacher_losses = self._teacher_losses(learner, features, data.teacher_features)

        left = self.budget.left()
        reserved = min(MAX_RESERVED_SHARE * left, RESERVED_PASSES * pass_seconds + head_seconds + EXPORT_SECONDS)
        report = functools.partial(self.budget.progress, "training the backbone")
        before = copy.deepcopy(self.model.backbone)
        steps = _backbone_steps(learner)
        taken = train(learner, [*strategies.values(), *teacher_losses], steps, left - reserved, report)
        if self._pretrained():
            # What a small pool teaches is mostly true of that pool alone, so the backbone moves only part of the way.
            kept_share = min(1, math.sqrt(len(data.split.pool) / FULL_UPDATE_POOL))
            self.model.backbone.move_towards(before, 1 - kept_share)
        return StageResult({"backbone_steps": taken}, strategies)

    def _pretrained(self) -> bool:
        return self.model.settings.weights != "random"

    def _learner(self, data: TrainingSet, settings: TrainingSettings, views: Views, default_batch: int) -> Learner:
        return Learner(
            model=self.model,
            views=views,
            positives=data.positives,
            keys=data.material.keys,
            pool=data.split.pool,
            replay=data.split.replay,
            batch_size=max(MIN_BATCH, settings.batch or default_batch),
            settings=settings,
        )

    def _start_strategies(self, learner: Learner, names: Sequence[str]) -> dict[str, Strategy]:
        scope = "backbone" if learner.trains_backbone else "head"
        strategies = {}
        for chosen in names:
            name = AUTO_STRATEGY if chosen == "auto" else chosen
            owner = f"{name}.{scope}"
            strategies[owner] = methods.load("strategies", name)(learner, self.previous, self.memories.get(owner, {}))
        return strategies

    def _teacher_losses(self, learner: Learner, features: Tensor, teacher_features: Tensor | None) -> list[Strategy]:
        """Return the losses that keep in the features what a short code does not need.

        The contrastive loss alone would throw that away. With no teacher, a pretrained backbone teaches itself.
        """
        if teacher_features is None:
            return [TeacherRegression(learner, _as_targets(features), features)] if self._pretrained() else []
        targets = _as_targets(teacher_features)
        losses: list[Strategy] = []
        if "auto" in learner.settings.strategy and self.previous is not None:
            losses.append(TeacherRanking(learner, targets))
        losses.append(TeacherRegression(learner, targets, features))
        return losses


def _as_targets(features: Tensor) -> Tensor:
    return torch.from_numpy(directions(features.cpu().numpy())).to(features.device)


def _head_steps(learner: Learner, most: int) -> int:
    return min(most, max(MIN_HEAD_STEPS, steps_for(MAX_EPOCHS, learner)))


def _backbone_steps(learner: Learner) -> int:
    if learner.settings.epochs:
        return steps_for(learner.settings.epochs, learner)
    most = steps_for(MAX_EPOCHS, learner)
    if learner.settings.minutes:
        return most  # the clock usually ends the stage first
    return min(most, max(MIN_BACKBONE_STEPS, steps_for(BACKBONE_EPOCHS, learner)))
