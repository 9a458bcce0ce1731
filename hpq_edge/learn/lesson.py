"""One stretch of training: the model, what it is shown, and its loss before any strategy adds to it."""

import copy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from hpq_edge.learn.hardware import has_bfloat16
from hpq_edge.learn.model import Embedding, Model
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.views import Batch, ImageViews, Views, draw
from hpq_edge.settings import TrainingSettings


@dataclass
class Lesson:
    model: Model
    views: Views
    positives: Positives
    keys: Tensor  # [N], the same for an image in every round
    pool: Tensor  # indices of samples
    replay: Tensor
    batch_size: int
    settings: TrainingSettings
    average: Model | None = field(init=False, default=None)  # for an objective with momentum

    def __post_init__(self) -> None:
        self.trains_backbone = isinstance(self.views, ImageViews)
        self.mixed_precision = has_bfloat16(self.pool.device)
        self.model.backbone.freeze(self.settings.frozen_stages)
        if self.model.head.objective.momentum:
            self.average = frozen_copy(self.model)

    def parameters(self) -> dict[str, nn.Parameter]:
        """Those that this lesson trains."""
        prefix = "" if self.trains_backbone else "head."
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad and name.startswith(prefix)}

    def set_training_mode(self) -> None:
        for model in filter(None, (self.model, self.average)):
            model.head.train()
            model.backbone.train(self.settings.train_norms)

    def with_replay(self, fresh: Tensor) -> Tensor:
        return torch.cat([fresh, draw(self.replay, round(self.batch_size * self.settings.replay_ratio))])

    def batch(self, samples: Tensor) -> Batch:
        partners = self.positives.draw(samples)
        a, b = self.views.random(torch.cat([samples, partners])).chunk(2)
        return Batch(samples, partners, a, b)

    def embed(self, model: Model, inputs: Tensor) -> Embedding:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.mixed_precision, cache_enabled=False):
            return model(inputs)

    def embed_both(self, model: Model, batch: Batch) -> tuple[Embedding, Embedding]:
        """Both views in one pass."""
        halves = [part.chunk(2) for part in self.embed(model, torch.cat([batch.a, batch.b]))]
        return Embedding(*(half[0] for half in halves)), Embedding(*(half[1] for half in halves))

    def loss(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        objective, quantizer = self.model.head.objective, self.model.head.quantizer
        terms = []
        if quantizer.has_loss:
            kin, hard = self.positives.kin(batch.samples), self.settings.straight_through
            terms.append(quantizer.loss(a.vectors, b.vectors, self.settings.temperature, kin, hard))
        if objective.has_loss and objective.symmetric:
            terms.append(objective.loss(a.projection, b.projection))
        elif objective.has_loss:
            fixed_a, fixed_b = self.embed_both(self.average, batch) if self.average else (a, b)
            terms.append(objective.loss(a.prediction, fixed_b.projection.detach()) / 2)
            terms.append(objective.loss(b.prediction, fixed_a.projection.detach()) / 2)
        return torch.stack(terms).sum()

    def gradients(self, samples: Tensor) -> dict[str, Tensor]:
        """Of the loss on these samples, by parameter name, leaving every `.grad` as it is."""
        batch, parameters = self.batch(samples), self.parameters()
        loss = self.loss(batch, *self.embed_both(self.model, batch))
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        return dict(zip(parameters, gradients, strict=True))

    @torch.no_grad()
    def update_average(self) -> None:
        if self.average and (momentum := self.model.head.objective.momentum):
            trained, averaged = self.parameters(), dict(self.average.named_parameters())
            torch._foreach_lerp_([averaged[name] for name in trained], list(trained.values()), 1 - momentum)


def frozen_copy(model: Model) -> Model:
    return copy.deepcopy(model).requires_grad_(False).eval()
