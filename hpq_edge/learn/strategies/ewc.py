"""Online elastic weight consolidation (Schwarz et al., 2018): importance is the loss's squared gradient."""

import torch
from torch import Tensor

from hpq_edge.learn.memories import Memory
from hpq_edge.learn.strategies.base import IMPORTANCE_DECAY, Anchored
from hpq_edge.learn.views import draw

BATCHES = 16  # over which the squared gradient is averaged


class ElasticWeightConsolidation(Anchored):
    """Anchors each parameter by an estimate of its Fisher information on past pools."""

    weight = 10.0

    def remember(self, kept: Tensor) -> Memory:
        # A contrastive loss has no gradient for one sample: a batch's, squared and times its size, stands in.
        size = min(self.learner.batch_size, len(self.learner.pool))
        fisher = {
            name: IMPORTANCE_DECAY * self.memory.get(name, torch.zeros_like(parameter))
            for name, parameter in self.anchored.items()
        }
        for _ in range(BATCHES):
            gradients = self.learner.gradients(draw(self.learner.pool, size))
            for name, total in fisher.items():
                total.addcmul_(gradients[name], gradients[name], value=size / BATCHES)
        return fisher


METHOD = ElasticWeightConsolidation
