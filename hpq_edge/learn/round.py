"""A round: a folder of samples, settings and a parent generation in; a candidate and an outcome out.

The daemon, `train` and `evaluate` all call `run_round`.
"""

from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor

from hpq_edge import bundle
from hpq_edge.job import Kept, Outcome, Progress, RoundFolder
from hpq_edge.learn import gate
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.features import FeatureReader
from hpq_edge.learn.hardware import in_batches, training_device
from hpq_edge.learn.material import Material
from hpq_edge.learn.memories import Memories
from hpq_edge.learn.model import Model, continues, new_quantizer
from hpq_edge.learn.packaging import Ship, ShippedBackbone
from hpq_edge.learn.replay import choose_replay, distinct
from hpq_edge.learn.stages import Stages
from hpq_edge.learn.teacher import teacher_features

AUGMENTED_VIEWS = 4
# Of the time that is left. A pool that does not fit is cut down, so that training still gets most of the budget.
TEACHER_SHARE, FEATURE_SHARE = 0.3, 0.1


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
        self.material = Material(list(folder.samples()), job.model.size, self.budget, self.rng, self.device)
        self.model = Model.continuing(self.parent, job.model, keep_head=self.live.rounds > 0)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.memories = Memories(self.parent if self.model.rounds else None, self.device)
        self.stages = Stages(self.model, self.material, self.settings, self.budget, self.memories)
        augments = "augmentation" in self.settings.positives
        self.augment = Augment(self.settings.crop, self.settings.jitter, self.device) if augments else None
        self.measures: dict[str, float] = {"on_gpu": int(self.device.type == "cuda")}

    def run(self) -> Outcome:
        material, stages, tensor = self.material, self.stages, self.material.tensor
        if self.settings.gate and gate.shows_nothing(material.images[material.replayed :]):
            return Outcome(accepted=False, reason="the pool shows nothing but noise or a blank picture")
        self._ask_teacher()
        reader = FeatureReader(self.augment, self.device, self.budget)
        live = reader.through_generation(material.images, self.parent, share=FEATURE_SHARE, fewest=material.fewest)
        material.keep(len(live.features))
        material.split(self.settings.gate)
        self.measures["samples"] = len(material.images)
        kept_backbone = continues(self.parent, self.model.settings)
        features = live.features if kept_backbone else reader.clean(material.images, self.model, None)
        reference = stages.find_positives(features)
        if not self.model.rounds:
            self.model.head.centre_on(tensor(features))
        if self.settings.fresh_codebooks:
            self.model.head.quantizer = new_quantizer(self.model.settings).to(self.device)
        if self.scope == "backbone":
            stages.train_backbone(tensor(features), self.augment, reader.seconds_a_pass)
        if not self._finite():
            return Outcome(accepted=False, reason="training diverged: the backbone's weights are not finite")

        self.progress("exporting the backbone", 0)
        reuse = self.parent if kept_backbone and self.scope == "head" else None
        shipped = self.ship(self.model, material.images, self.settings.precision, reuse, self.for_cpu)
        if shipped.sha256 != self.live.backbone_sha256:
            features = reader.clean(material.images, self.model, shipped)
        if self.scope == "backbone" and material.taught is not None:
            stages.trust_neighbours(features)
        if self.settings.head_steps or self.scope == "head":
            views = reader.augmented(material.images, self.model, shipped, AUGMENTED_VIEWS, self.budget.left() / 3)
            stages.train_head(tensor(np.stack([features, *views])), self.scope == "head", self.budget.left())
        if not self._finite():
            return Outcome(accepted=False, reason="training diverged: the head's weights are not finite")

        self.progress("checking the candidate", 0)
        candidate = gate.Seen(features, self._settle(tensor(features)))
        verdict = gate.judge(candidate, live, reference, material.queries)
        measures = {**self.measures, **stages.steps, **verdict.measures}
        if self.settings.gate and not verdict.accepted:
            return Outcome(accepted=False, reason=verdict.reason, measures=measures)
        kept = self._choose_replay(candidate)
        self._write_candidate(shipped)
        reason = verdict.reason if self.settings.gate else "the gate is off"
        return Outcome(accepted=True, reason=reason, measures={**measures, "seconds": self.budget.used()}, kept=kept)

    def _ask_teacher(self) -> None:
        teacher, own = self.settings.teacher, self.material
        if teacher == "none" or (teacher == "auto" and self.scope == "head"):
            return
        chunks = self.budget.chunks("asking the teacher", len(own.images), 32, TEACHER_SHARE, own.fewest)
        memory = self.memories.get(f"teacher.{teacher}")
        own.taught = teacher_features(self.settings, torch.from_numpy(own.images), own.keys, memory, chunks)
        if own.taught is not None:
            own.keep(len(own.taught))

    def _choose_replay(self, candidate: gate.Seen) -> list[Kept]:
        """The strategies and the teacher remember what they know of the chosen samples."""
        own = self.material
        scenes = np.array([sample.scene for sample in own.samples])
        kept = choose_replay(candidate.tables.min(2).sum(1), scenes, distinct(own.images), self.settings, self.rng)
        self.stages.remember(rows := own.tensor(np.array([sample.index for sample in kept], np.int64)))
        if own.taught is not None and kept:
            seen = {"keys": own.keys[rows], "features": own.taught[rows].half()}
            self.memories.put(f"teacher.{self.settings.teacher}", seen)
        return [msgspec.structs.replace(sample, index=own.order[sample.index]) for sample in kept]

    def _write_candidate(self, shipped: ShippedBackbone) -> None:
        own = self.material
        self.model.rounds += 1
        shipped.write_generation(self.model, own.images[own.queries[:16]], self.folder.candidate)
        self.memories.save(self.folder.candidate)
        taught = {} if own.taught is None else {"taught": own.taught.cpu().numpy()}
        save_file({"order": np.array(own.order), "queries": own.queries, **taught}, self.folder.evidence)

    def _settle(self, features: Tensor) -> np.ndarray:
        head = self.model.head
        vectors = in_batches(lambda part: head(part).vectors, features, 1024)
        head.quantizer.settle(vectors)
        self.measures.update(head.quantizer.measures(vectors))
        return in_batches(head.table, features, 1024).cpu().numpy()

    def _finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.model.state_dict().values())
