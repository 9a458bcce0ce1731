"""A round: a folder of samples, settings and a parent generation in; a candidate and an outcome out.

The daemon, `train` and `evaluate` all call `run_round`.
"""

import copy
import functools
import hashlib
import math
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor

from hpq_edge import bundle, methods
from hpq_edge.images import read_image
from hpq_edge.job import Outcome, Progress, RoundFolder, Sample
from hpq_edge.learn import gate
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.features import FeatureReader
from hpq_edge.learn.hardware import in_batches, training_device
from hpq_edge.learn.lesson import Lesson, frozen_copy
from hpq_edge.learn.loop import steps_for, train
from hpq_edge.learn.memories import Memories
from hpq_edge.learn.model import Model, continues, new_quantizer
from hpq_edge.learn.packaging import Ship
from hpq_edge.learn.positives import find_positives
from hpq_edge.learn.replay import choose_replay, distinct
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.teacher import FollowTeacher, RankLikeTeacher, teacher_features
from hpq_edge.learn.views import FeatureViews, ImageViews, Views
from hpq_edge.retrieval import directions

HEAD_BATCH = 256
MIN_HEAD_STEPS = 400
BACKBONE_BATCH = 64
BACKBONE_EPOCHS = 10
MIN_BACKBONE_STEPS = 600
MAX_EPOCHS = 150  # however long the budget: a small pool would only be memorised
TRUSTED_POOL = 4000
AUGMENTED_VIEWS = 4
MIN_QUERIES, MAX_QUERIES = 32, 256
# Of the time that is left. A pool that does not fit is cut down, so that training still gets most of the budget.
READING_SHARE, TEACHER_SHARE, FEATURE_SHARE = 0.05, 0.3, 0.1
MIN_POOL_UNDER_BUDGET = 200


def run_round(folder: RoundFolder, ship: Ship, progress: Progress) -> Outcome:
    outcome = _Round(folder, ship, progress).run()
    folder.write_outcome(outcome)
    return outcome


class _Round:
    def __init__(self, folder: RoundFolder, ship: Ship, progress: Progress) -> None:
        job = folder.job()
        assert job.parent is not None
        self.budget = Budget(job.training.minutes, job.started, progress)
        self.folder, self.ship, self.progress = folder, ship, progress
        self.parent, self.settings, self.for_cpu = Path(job.parent), job.training, job.for_cpu
        self.device = training_device(self.settings)
        auto = "backbone" if self.device.type == "cuda" else "head"
        self.scope = auto if self.settings.scope == "auto" else self.settings.scope

        self.live = bundle.read_manifest(self.parent)
        seed = self.settings.seed * 100_003 + self.live.rounds
        self.rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        torch.backends.cudnn.benchmark = True
        self._read(list(folder.samples()), job.model.size)
        self.model = Model.continuing(self.parent, job.model, keep_head=self.live.rounds > 0)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.memories = Memories(self.parent if self.model.rounds else None, self.device)
        self.previous = frozen_copy(self.model) if self.model.rounds and self.settings.strategy else None
        self.strategies: dict[str, Strategy] = {}
        augments = "augmentation" in self.settings.positives
        self.augment = Augment(self.settings.crop, self.settings.jitter, self.device) if augments else None
        self.reader = FeatureReader(self.images, self.augment, self.device, self.budget)
        self.measures: dict[str, float] = {"on_gpu": int(self.device.type == "cuda")}

    def run(self) -> Outcome:
        if self.settings.gate and gate.shows_nothing(self.images[self.replayed :]):
            return Outcome(accepted=False, reason="the pool shows nothing but noise or a blank picture")
        self.taught = self._ask_teacher()
        live = self.reader.through_generation(self.parent, share=FEATURE_SHARE, fewest=self.fewest)
        self._keep(len(live.features))
        self._split()
        kept_backbone = continues(self.parent, self.model.settings)
        features = live.features if kept_backbone else self.reader.clean(self.model, None)
        reference = self._find_positives(features)
        if not self.model.rounds:
            self.model.head.centre_on(self._tensor(features))
        if self.settings.fresh_codebooks:
            self.model.head.quantizer = new_quantizer(self.model.settings).to(self.device)
        if self.scope == "backbone":
            self._train_backbone(self._tensor(features))
        if not self._finite():
            return Outcome(accepted=False, reason="training diverged: the backbone's weights are not finite")

        self.progress("exporting the backbone", 0)
        reuse = self.parent if kept_backbone and self.scope == "head" else None
        shipped = self.ship(self.model, self.images, self.settings.precision, reuse, self.for_cpu)
        if shipped.sha256 != self.live.backbone_sha256:
            features = self.reader.clean(self.model, shipped)
        if self.scope == "backbone" and self.taught is not None:
            # These neighbours are far more often right, so the last head can trust more of them and draw them closer.
            wider = {"neighbours": 2 * self.settings.neighbours, "temperature": 1.5 * self.settings.temperature}
            self.settings = msgspec.structs.replace(self.settings, **wider)
            self._find_positives(features)
        if self.settings.head_steps or self.scope == "head":
            views = [features, *self.reader.augmented(self.model, shipped, AUGMENTED_VIEWS, self.budget.left() / 3)]
            self._train_head(FeatureViews(self._tensor(np.stack(views))), self.scope == "head", self.budget.left())
        if not self._finite():
            return Outcome(accepted=False, reason="training diverged: the head's weights are not finite")

        self.progress("checking the candidate", 0)
        candidate = gate.Seen(features, self._settle(self._tensor(features)))
        verdict = gate.judge(candidate, live, reference, self.queries)
        measures = {**self.measures, **verdict.measures}
        if self.settings.gate and not verdict.accepted:
            return Outcome(accepted=False, reason=verdict.reason, measures=measures)

        scenes = np.array([sample.scene for sample in self.samples])
        kept = choose_replay(candidate.tables.min(2).sum(1), scenes, distinct(self.images), self.settings, self.rng)
        self._remember(self._tensor(np.array([sample.index for sample in kept], np.int64)))
        self.model.rounds += 1
        shipped.write_generation(self.model, self.images[self.queries[:16]], self.folder.candidate)
        self.memories.save(self.folder.candidate)
        evidence = {"order": np.array(self.order[: len(self.samples)]), "queries": self.queries}
        save_file(
            evidence | ({} if self.taught is None else {"taught": self.taught.cpu().numpy()}), self.folder.evidence
        )
        measures["seconds"] = self.budget.used()
        reason = verdict.reason if self.settings.gate else "the gate is off"
        kept = [msgspec.structs.replace(sample, index=self.order[sample.index]) for sample in kept]
        return Outcome(accepted=True, reason=reason, measures=measures, kept=kept)

    def _read(self, samples: list[Sample], size: int) -> None:
        """The replay buffer comes first and the pool is shuffled, so a pass that runs out of time keeps a fair part."""
        self.order = sorted(self.rng.permutation(len(samples)).tolist(), key=lambda index: not samples[index].replay)
        self.samples = [samples[index] for index in self.order]
        self.replayed = sum(sample.replay for sample in samples)
        self.fewest = self.replayed + MIN_POOL_UNDER_BUDGET
        self.images = np.empty((len(samples), size, size, 3), np.uint8)
        for part in self.budget.chunks("reading samples", len(samples), 64, READING_SHARE, self.fewest):
            self.images[part] = [read_image(sample.image, size).pixels for sample in self.samples[part]]
        self.samples, self.images = self.samples[: part.stop], self.images[: part.stop]
        digests = b"".join(hashlib.blake2b(sample.image, digest_size=8).digest() for sample in self.samples)
        self.keys = self._tensor(np.frombuffer(digests, np.int64).copy())

    def _keep(self, count: int) -> None:
        self.samples, self.keys = self.samples[:count], self.keys[:count]
        self.images = self.reader.images = self.images[:count]
        self.taught = None if self.taught is None else self.taught[:count]
        self.measures["samples"] = count

    def _split(self) -> None:
        """Holds a tenth of the samples out as the gate's queries, unless there are too few to spare."""
        fresh = np.arange(len(self.samples)) >= self.replayed
        order = self.rng.permutation(len(fresh))
        spare = self.settings.gate and fresh.sum() >= 10 * MIN_QUERIES
        self.queries = order[: min(MAX_QUERIES, len(order) // 10 if spare else len(order))]
        trains = np.ones(len(fresh), bool)
        trains[self.queries] = not spare
        self.pool, self.replay = (self._tensor(np.flatnonzero(trains & part)) for part in (fresh, ~fresh))

    def _ask_teacher(self) -> Tensor | None:
        teacher = self.settings.teacher
        if teacher == "none" or (teacher == "auto" and self.scope == "head"):
            return None
        chunks = self.budget.chunks("asking the teacher", len(self.images), 32, TEACHER_SHARE, self.fewest)
        memory = self.memories.get(f"teacher.{teacher}")
        features = teacher_features(self.settings, torch.from_numpy(self.images), self.keys, memory, chunks)
        self.reader.images = self.images if features is None else self.images[: len(features)]
        return features

    def _find_positives(self, features: np.ndarray) -> np.ndarray:
        """Returns the directions that they were found by."""
        space = gate.reference_of(features, None if self.taught is None else self.taught.cpu().numpy())
        among = torch.cat([self.pool, self.replay])
        self.positives = find_positives(self._tensor(space), self.samples, among, self.settings)
        return space

    def _train_backbone(self, features: Tensor) -> None:
        # A cold head's gradients would scatter the pretrained features.
        self._train_head(FeatureViews(features[None]), False, self.budget.left() / 20)
        views = ImageViews(torch.from_numpy(self.images), self.augment, self.device)
        lesson = self._lesson(views, BACKBONE_BATCH)
        helpers = self._start_strategies(lesson)
        if self.taught is not None or self.model.settings.weights != "random":
            # The contrastive loss alone throws away all that 24 bits do not need: with no teacher, it teaches itself.
            targets = features if self.taught is None else self.taught
            helpers.append(FollowTeacher(lesson, self._tensor(directions(targets.cpu().numpy())), features))
        steps = steps_for(self.settings.epochs or MAX_EPOCHS, lesson)
        if not (self.settings.epochs or self.settings.minutes):
            steps = min(steps, max(MIN_BACKBONE_STEPS, steps_for(BACKBONE_EPOCHS, lesson)))
        seconds = self.budget.left() - min(self.budget.left() / 2, 4 * self.reader.seconds_a_pass + 12)
        report = functools.partial(self.progress, "training the backbone")
        before = copy.deepcopy(self.model.backbone)
        self.measures["backbone_steps"] = train(lesson, helpers, steps, seconds, report)
        if self.model.settings.weights != "random":
            # What a small pool teaches is mostly true of that pool alone, so the backbone moves only part of the way.
            self.model.backbone.move_back(before, 1 - min(1, math.sqrt(len(self.pool) / TRUSTED_POOL)))

    def _train_head(self, views: Views, main: bool, seconds: float) -> None:
        """Strategies and `epochs` apply to the round's main training, not to the head's fitting around it."""
        lesson = self._lesson(views, HEAD_BATCH)
        steps = min(self.settings.head_steps // (1 if main else 2), max(MIN_HEAD_STEPS, steps_for(MAX_EPOCHS, lesson)))
        if main and self.settings.epochs:
            steps = steps_for(self.settings.epochs, lesson)
        strategies = self._start_strategies(lesson) if main else []
        report = functools.partial(self.progress, "training the head")
        self.measures["head_steps"] = train(lesson, strategies, steps, seconds, report)

    def _lesson(self, views: Views, batch: int) -> Lesson:
        batch = max(4, self.settings.batch or batch)
        return Lesson(self.model, views, self.positives, self.keys, self.pool, self.replay, batch, self.settings)

    def _start_strategies(self, lesson: Lesson) -> list[Strategy]:
        for name in self.settings.strategy:
            if name == "auto" and lesson.trains_backbone and self.taught is not None:
                if self.previous:
                    targets = self._tensor(directions(self.taught.cpu().numpy()))
                    self.strategies[name] = RankLikeTeacher(lesson, targets)
                continue
            name = "der" if name == "auto" else name
            owner = f"{name}.{self.scope}"
            self.strategies[owner] = methods.load("strategies", name)(lesson, self.previous, self.memories.get(owner))
        return list(self.strategies.values())

    def _remember(self, kept: Tensor) -> None:
        for owner, strategy in self.strategies.items():
            self.memories.put(owner, strategy.remember(kept))
        if self.taught is not None and len(kept):
            seen = {"keys": self.keys[kept], "features": self.taught[kept].half()}
            self.memories.put(f"teacher.{self.settings.teacher}", seen)

    def _settle(self, features: Tensor) -> np.ndarray:
        head = self.model.head
        vectors = in_batches(lambda part: head(part).vectors, features, 1024)
        head.quantizer.settle(vectors)
        self.measures.update(head.quantizer.measures(vectors))
        return in_batches(head.table, features, 1024).cpu().numpy()

    def _finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.model.state_dict().values())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
