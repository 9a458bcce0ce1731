"""Online elastic weight consolidation (Schwarz et al., 2018): importance is the loss's squared gradient."""

import torch
from torch import Tensor

from hpq_edge.learn.strategies.base import DECAY, Anchored, Memory
from hpq_edge.learn.views import draw

BATCHES = 16


class ElasticWeightConsolidation(Anchored):
    weight = 10.0

    def remember(self, kept: Tensor) -> Memory:
        # A contrastive loss has no gradient for one sample: a batch's, squared and times its size, stands in.
        size = min(self.lesson.batch_size, len(self.lesson.pool))
        fisher = {name: DECAY * self.memory.get(name, torch.zeros_like(p)) for name, p in self.held.items()}
        for _ in range(BATCHES):
            gradients = self.lesson.gradients(draw(self.lesson.pool, size))
            for name, total in fisher.items():
                total.addcmul_(gradients[name], gradients[name], value=size / BATCHES)
        return fisher


METHOD = ElasticWeightConsolidation
