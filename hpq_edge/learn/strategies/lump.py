"""Lifelong unsupervised mixup (Madaan et al., 2022): blend each input with a replay image."""

import torch

from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

ALPHA = 0.4


class Lump(Strategy):
    def prepare(self) -> None:
        # Drawn beforehand, since a step that is replayed as a CUDA graph cannot ask the CPU.
        self.shares = torch.distributions.Beta(ALPHA, ALPHA).sample((4096,)).to(self.lesson.pool.device)

    def mix(self, batch: Batch) -> Batch:
        replay = self.lesson.replay
        if not len(replay):
            return batch
        old = self.lesson.batch(replay[torch.randint_like(batch.samples, len(replay))])
        share = self.shares[torch.randint_like(replay[:1], len(self.shares))]
        return batch._replace(a=batch.a.lerp(old.a, share), b=batch.b.lerp(old.b, share))


METHOD = Lump
