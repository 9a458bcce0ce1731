"""The learner: a model with the samples that it trains on, and its loss before any strategy adds to it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hpq_edge.learn.hardware import has_bfloat16
from hpq_edge.learn.model import Embedding, Model, frozen_copy
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.views import Batch, ImageViews, Views, draw
from hpq_edge.settings import TrainingSettings


@dataclass
class Learner:
    """Makes batches and computes their loss, for one stage of a round. The loop and the strategies work through it.

    On `ImageViews` it trains the backbone and the head, and on `FeatureViews` the head alone. Throughout, `samples`
    is a tensor of indices into the round's material.
    """

    model: Model
    views: Views
    positives: Positives
    keys: Tensor  # [N], the same for an image in every round
    pool: Tensor  # the new samples that train
    replay: Tensor  # the replay buffer's samples that train
    batch_size: int  # pool samples in a step; the loop halves it when the GPU runs out of memory
    settings: TrainingSettings
    momentum_model: Model | None = field(init=False, default=None)  # a moving average, if the objective wants one

    def __post_init__(self) -> None:
        self.trains_backbone = isinstance(self.views, ImageViews)
        self.mixed_precision = has_bfloat16(self.pool.device)
        self.model.backbone.freeze(self.settings.frozen_stages)
        if self.model.head.objective.momentum:
            self.momentum_model = frozen_copy(self.model)

    def parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that this stage trains, by their names in the model."""
        return {
            name: parameter
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad and (self.trains_backbone or name.startswith("head."))
        }

    def set_training_mode(self) -> None:
        """Put the head in training mode, and the backbone too if its batch norms are to follow the pool."""
        for model in (self.model, self.momentum_model):
            if model is not None:
                model.head.train()
                model.backbone.train(self.settings.train_norms)

    def with_replay(self, samples: Tensor) -> Tensor:
        """Return the samples followed by a step's share of random replay samples."""
        return torch.cat([samples, draw(self.replay, round(self.batch_size * self.settings.replay_ratio))])

    def batch(self, samples: Tensor) -> Batch:
        """Draw a positive for each sample, and a random view of both."""
        partners = self.positives.draw(samples)
        a, b = self.views.random(torch.cat([samples, partners])).chunk(2)
        return Batch(samples, partners, a, b)

    def embed(self, model: Model, inputs: Tensor) -> Embedding:
        """Run a model, in bfloat16 where the hardware has it."""
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.mixed_precision, cache_enabled=False):
            return model(inputs)

    def embed_both(self, model: Model, batch: Batch) -> tuple[Embedding, Embedding]:
        """Return the embeddings of the batch's two views, from one pass."""
        halves = [tensor.chunk(2) for tensor in self.embed(model, torch.cat([batch.a, batch.b]))]
        return Embedding(*(a for a, _ in halves)), Embedding(*(b for _, b in halves))

    def loss(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        """Return the quantizer's loss plus the objective's, for the embeddings of the batch's two views."""
        objective, quantizer = self.model.head.objective, self.model.head.quantizer
        terms = []
        if quantizer.has_loss:
            soft_targets = self.positives.soft_targets(batch.samples)
            hard = self.settings.straight_through
            terms.append(quantizer.loss(a.vectors, b.vectors, self.settings.temperature, soft_targets, hard))
        if objective.has_loss and objective.symmetric:
            terms.append(objective.loss(a.projection, b.projection))
        elif objective.has_loss:
            target_a, target_b = (a, b) if self.momentum_model is None else self.embed_both(self.momentum_model, batch)
            terms.append(objective.loss(a.prediction, target_b.projection.detach()) / 2)
            terms.append(objective.loss(b.prediction, target_a.projection.detach()) / 2)
        return torch.stack(terms).sum()

    def gradients(self, samples: Tensor) -> dict[str, Tensor]:
        """Return the gradients of the loss on these samples by parameter name, leaving every `.grad` as it is."""
        batch = self.batch(samples)
        loss = self.loss(batch, *self.embed_both(self.model, batch))
        parameters = self.parameters()
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        return dict(zip(parameters, gradients, strict=True))

    def update_momentum_model(self) -> None:
        """Move the moving average, if there is one, a step towards the model."""
        momentum = self.model.head.objective.momentum
        if self.momentum_model is None or momentum is None:
            return
        trained = self.parameters()
        averaged = dict(self.momentum_model.named_parameters())
        update = get_ema_multi_avg_fn(momentum)
        update([averaged[name] for name in trained], list(trained.values()), None)
