"""Lifelong unsupervised mixup (Madaan et al., 2022): blend each input with a replay image."""

import torch

from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

ALPHA = 0.4


class Lump(Strategy):
    def mix(self, batch: Batch) -> Batch:
        replay = self.lesson.replay
        if not len(replay):
            return batch
        old = self.lesson.batch(replay[torch.randint_like(batch.samples, len(replay))])
        share = torch.distributions.Beta(ALPHA, ALPHA).sample().item()  # drawn on the CPU
        return batch._replace(a=batch.a.lerp(old.a, share), b=batch.b.lerp(old.b, share))


METHOD = Lump
