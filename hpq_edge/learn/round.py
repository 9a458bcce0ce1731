"""A round: a folder of samples, settings and a parent generation in; a candidate and an outcome out.

The daemon, `train` and `evaluate` all call `run_round`. `_Round.run` lists its steps in order.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from hpq_edge import bundle
from hpq_edge.describers import describer_files
from hpq_edge.errors import UserError
from hpq_edge.job import Kept, Outcome, Progress, RoundFolder
from hpq_edge.learn import gate
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.evidence import Evidence
from hpq_edge.learn.features import FEATURES_AT_ONCE, FeatureExtractor
from hpq_edge.learn.hardware import in_batches, training_device
from hpq_edge.learn.material import Material, Split, read_material, split_material
from hpq_edge.learn.memories import Memories, load_memories, save_memories
from hpq_edge.learn.model import Model, continues_backbone, frozen_copy, new_quantizer
from hpq_edge.learn.packaging import PARITY_IMAGES, Ship, ShippedBackbone
from hpq_edge.learn.positives import Positives, find_positives
from hpq_edge.learn.replay import choose_replay
from hpq_edge.learn.stages import StageResult, Stages, TrainingSet
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.teacher import extract_teacher_features, load_teacher, teacher_memory
from hpq_edge.settings import Scope, TrainingSettings

SEED_STRIDE = 100_003  # between two seeds, so that no round of one repeats a round of the other
AUGMENTED_VIEWS = 4  # the most views of each image that the head trains on, beside the image itself
ANCHOR_SAMPLES = 1000  # on which the gate compares the backbone with the pretrained one

# Shares of the time that is left.
FIRST_PASS_SHARE = 0.1  # the pool is cut to what the first pass reaches, so that training gets most of the budget
WARM_UP_SHARE = 0.05  # for fitting the head before the backbone trains
VIEWS_SHARE = 1 / 3  # for extracting the augmented views

# After a teacher has trained the backbone, neighbours are far more often right. The head then takes more of them,
# and draws them closer.
DISTILLED_NEIGHBOURS_FACTOR = 2
DISTILLED_TEMPERATURE_FACTOR = 1.5


def run_round(folder: RoundFolder, ship: Ship, progress: Progress) -> Outcome:
    """Run the folder's job, and write and return its outcome. Only an accepted round writes a candidate."""
    outcome = _Round(folder, ship, progress).run()
    folder.write_outcome(outcome)
    return outcome


class _Baseline(NamedTuple):
    """How the samples looked before training."""

    live: gate.Outputs  # by the live generation
    features: np.ndarray  # by the backbone that the round starts from, which is usually the live one


class _Round:
    """The steps of one round. Each returns what it found; only the model's weights change in place."""

    def __init__(self, folder: RoundFolder, ship: Ship, progress: Progress) -> None:
        self.folder = folder
        self.ship = ship
        self.job = folder.job()
        assert self.job.parent is not None
        self.parent = Path(self.job.parent)
        self.settings = self.job.training
        self.budget = Budget(self.settings.minutes, self.job.started, progress)
        self.device = training_device(self.settings)
        self.scope = _choose_scope(self.settings, self.device)
        self.extractor = FeatureExtractor(self.device, self.budget)
        self.live_manifest = bundle.read_manifest(self.parent)
        self.continues_backbone = continues_backbone(self.parent, self.job.model)

        seed = self.settings.seed * SEED_STRIDE + self.live_manifest.rounds
        self.rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        torch.backends.cudnn.benchmark = True
        self.model = Model.continuing(self.parent, self.job.model, keep_head=self.live_manifest.rounds > 0)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        trained_before = self.model.rounds > 0
        self.memories = load_memories(self.parent, self.device) if trained_before else {}
        self.teacher_owner = f"teacher.{self.settings.teacher}"  # its name among the memories
        previous = frozen_copy(self.model) if trained_before and self.settings.strategy else None
        self.stages = Stages(self.model, previous, self.memories, self.budget, self.device)
        self.augment: Augment | None = None
        if "augmentation" in self.settings.positives:
            self.augment = Augment(self.settings.crop, self.settings.jitter, self.device)

    def run(self) -> Outcome:
        material = read_material(list(self.folder.samples()), self.job.model.size, self.budget, self.rng, self.device)
        if self.settings.gate and gate.shows_nothing(material.images, np.flatnonzero(material.is_new)):
            return Outcome(accepted=False, reason="the pool shows nothing but noise or a blank picture")
        data, baseline = self._prepare_data(material)
        anchor = self._anchor(data)
        self._prepare_head(baseline.features)

        backbone_stage = self._train_backbone(data, baseline.features)
        if not self.model.is_finite():
            return Outcome(accepted=False, reason="training diverged: the backbone's weights are not finite")
        shipped, features = self._export_backbone(data.material.images, baseline.features)
        head_stage = self._train_head(data, shipped, features)
        if not self.model.is_finite():
            return Outcome(accepted=False, reason="training diverged: the head's weights are not finite")

        self.budget.progress("checking the candidate", 0)
        tables, quantizer_measures = self._finish_head(features)
        candidate, taught = gate.Outputs(features, tables), _as_array(data.teacher_features)
        verdict = gate.judge(candidate, baseline.live, data.split.queries, baseline.features, taught, anchor)
        measures = {
            "on_gpu": int(self.device.type == "cuda"),
            "samples": len(data.material),
            **quantizer_measures,
            **backbone_stage.measures,
            **head_stage.measures,
            **verdict.measures,
        }
        if self.settings.gate and not verdict.accepted:
            return Outcome(accepted=False, reason=verdict.reason, measures=measures)

        kept = self._choose_replay(data.material, tables)
        memories = self._remember(data, kept, backbone_stage.strategies | head_stage.strategies)
        self._write_candidate(data, shipped, candidate, memories)
        evidence = Evidence(np.array(data.material.job_indices), data.split.queries, taught, anchor)
        self.folder.evidence.write_bytes(evidence.to_bytes())
        return Outcome(
            accepted=True,
            reason=verdict.reason if self.settings.gate else "the gate is off",
            measures={**measures, "seconds": self.budget.used()},
            kept=[msgspec.structs.replace(sample, index=data.material.job_indices[sample.index]) for sample in kept],
        )

    def _prepare_data(self, material: Material) -> tuple[TrainingSet, _Baseline]:
        """Run the teacher and the live generation over the samples, and keep those that both reach in their time."""
        teacher_features = self._teacher_features(material)
        if teacher_features is not None:
            material = material.first(len(teacher_features))
        live = self.extractor.generation_outputs(material.images, self.parent, FIRST_PASS_SHARE, material.min_count)
        material = material.first(len(live.features))
        if teacher_features is not None:
            teacher_features = teacher_features[: len(material)]

        split = split_material(material, self.settings, self.scope, self.rng, self.device)
        features = live.features if self.continues_backbone else self.extractor.clean(material.images, self.model, None)
        reference = gate.reference_space(features, _as_array(teacher_features))
        positives = self._find_positives(reference, material, split, self.settings)
        return TrainingSet(material, split, positives, teacher_features), _Baseline(live, features)

    def _teacher_features(self, material: Material) -> Tensor | None:
        if self.settings.teacher == "none" or (self.settings.teacher == "auto" and self.scope == "head"):
            return None
        teacher = load_teacher(self.settings, self.device)
        if teacher is None:
            return None
        return extract_teacher_features(teacher, material, self.memories.get(self.teacher_owner, {}), self.budget)

    def _anchor(self, data: TrainingSet) -> gate.Anchor | None:
        """Return the pretrained backbone's view of the queries and some other samples, in a backbone round."""
        settings, queries = self.job.model, data.split.queries
        if self.scope == "head" or settings.weights == "random":
            return None
        try:
            pretrained = Model(settings).to(self.device)
        except UserError:  # the live generation was imported, and this device has no network
            return None
        others = np.setdiff1d(np.arange(len(data.material)), queries)
        samples = np.concatenate([queries, self.rng.permutation(others)])[:ANCHOR_SAMPLES]
        return gate.Anchor(samples, self.extractor.by_torch(pretrained, data.material.images[samples]))

    def _find_positives(
        self, space: np.ndarray, material: Material, split: Split, settings: TrainingSettings
    ) -> Positives:
        return find_positives(self._tensor(space), material.samples, torch.cat([split.pool, split.replay]), settings)

    def _prepare_head(self, features: np.ndarray) -> None:
        if self.model.rounds == 0:
            self.model.head.centre_on(self._tensor(features))
        if self.settings.fresh_codebooks:
            self.model.head.quantizer = new_quantizer(self.model.settings).to(self.device)

    def _train_backbone(self, data: TrainingSet, features: np.ndarray) -> StageResult:
        """In a backbone round, warm the head up and then train the two together."""
        if self.scope == "head":
            return StageResult({}, {})
        cached, started = self._tensor(features), self.budget.used()
        # A cold head's gradients would scatter the pretrained features.
        warm_up = self.stages.fit_head(data, self.settings, cached[None], WARM_UP_SHARE * self.budget.left())
        pass_seconds, head_seconds = self.extractor.last_pass_seconds, self.budget.used() - started
        main = self.stages.train_backbone(data, self.settings, cached, self.augment, pass_seconds, head_seconds)
        return StageResult(warm_up.measures | main.measures, main.strategies)

    def _export_backbone(self, images: np.ndarray, old_features: np.ndarray) -> tuple[ShippedBackbone, np.ndarray]:
        """Return the backbone as it will run, and its features for the images."""
        self.budget.progress("exporting the backbone", 0)
        reuse = self.parent if self.continues_backbone and self.scope == "head" else None
        shipped = self.ship(self.model, images, self.settings.precision, reuse, self.job.for_cpu)
        if shipped.sha256 == self.live_manifest.backbone_sha256:
            return shipped, old_features
        return shipped, self.extractor.clean(images, self.model, shipped)

    def _train_head(self, data: TrainingSet, shipped: ShippedBackbone, features: np.ndarray) -> StageResult:
        """Train the head on the exported backbone's features."""
        if self.scope == "head":
            return self.stages.train_head(data, self.settings, self._views(data, shipped, features))
        settings = self.settings
        if data.teacher_features is not None:
            settings = msgspec.structs.replace(
                settings,
                neighbours=DISTILLED_NEIGHBOURS_FACTOR * settings.neighbours,
                temperature=DISTILLED_TEMPERATURE_FACTOR * settings.temperature,
            )
            space = gate.reference_space(features, _as_array(data.teacher_features))
            data = data._replace(positives=self._find_positives(space, data.material, data.split, settings))
        if settings.head_steps == 0:
            return StageResult({}, {})
        views = self._views(data, shipped, features)
        return self.stages.fit_head(data, settings, views, self.budget.left())

    def _views(self, data: TrainingSet, shipped: ShippedBackbone, features: np.ndarray) -> Tensor:
        """Return [views, N, D]: the features, then those of as many augmented views as fit in the time."""
        views = [features]
        if self.augment is not None:
            affordable = VIEWS_SHARE * self.budget.left() / self.extractor.last_pass_seconds
            for _ in range(int(min(AUGMENTED_VIEWS, affordable))):
                views.append(self.extractor.augmented(data.material.images, self.model, shipped, self.augment))
        return self._tensor(np.stack(views))

    def _finish_head(self, features: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """Let the quantizer settle on the samples, and return their tables and the quantizer's measures."""
        head = self.model.head
        inputs = self._tensor(features)
        vectors = in_batches(lambda batch: head(batch).vectors, inputs, FEATURES_AT_ONCE)
        head.quantizer.settle(vectors)
        tables = in_batches(head.table, inputs, FEATURES_AT_ONCE).cpu().numpy()
        return tables, head.quantizer.measures(vectors)

    def _choose_replay(self, material: Material, tables: np.ndarray) -> list[Kept]:
        difficulty = tables.min(2).sum(1)
        scenes = np.array([sample.scene for sample in material.samples])
        return choose_replay(difficulty, scenes, material.is_distinct & ~material.is_archived, self.settings, self.rng)

    def _remember(self, data: TrainingSet, kept: list[Kept], strategies: dict[str, Strategy]) -> Memories:
        """Return the candidate's memories: the parent's, with those of this round's strategies and teacher renewed."""
        indices = self._tensor(np.array([sample.index for sample in kept], np.int64))
        renewed = {owner: strategy.remember(indices) for owner, strategy in strategies.items()}
        if data.teacher_features is not None and kept:
            renewed[self.teacher_owner] = teacher_memory(data.material.keys[indices], data.teacher_features[indices])
        return self.memories | renewed

    def _write_candidate(
        self, data: TrainingSet, shipped: ShippedBackbone, outputs: gate.Outputs, memories: Memories
    ) -> None:
        self.model.rounds += 1
        parity_images = data.material.images[data.split.queries[:PARITY_IMAGES]]
        shipped.write_generation(self.model, parity_images, self.folder.candidate, describer_files(*outputs))
        save_memories(memories, self.folder.candidate)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _choose_scope(settings: TrainingSettings, device: torch.device) -> Scope:
    if settings.scope != "auto":
        return settings.scope
    return "backbone" if device.type == "cuda" else "head"


def _as_array(tensor: Tensor | None) -> np.ndarray | None:
    return None if tensor is None else tensor.cpu().numpy()
