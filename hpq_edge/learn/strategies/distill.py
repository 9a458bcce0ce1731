"""Feature distillation: keep each output pointing where the previous model's did."""

import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.model import Embedding
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch


class Distill(Strategy):
    """Adds the cosine distance between the new and the previous model's outputs for one view."""

    weight = 15.0

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if self.previous is None:
            return None
        old = self.learner.embed(self.previous, batch.a).learned
        return self.strength * (1 - F.cosine_similarity(a.learned, old)).mean()


METHOD = Distill
