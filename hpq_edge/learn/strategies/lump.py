"""Lifelong unsupervised mixup (Madaan et al., 2022): blend each input with a replay image."""

import torch

from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

ALPHA = 0.4  # of the Beta distribution of shares: under 1, most blends are near one image or the other
SHARE_DRAWS = 4096  # from which each step picks one


class Lump(Strategy):
    """Blends a batch's views with those of a replay batch, by one random share for the step."""

    def prepare(self) -> None:
        # Drawn beforehand, since a step that is replayed as a CUDA graph cannot ask the CPU.
        self.shares = torch.distributions.Beta(ALPHA, ALPHA).sample((SHARE_DRAWS,)).to(self.learner.pool.device)

    def mix(self, batch: Batch) -> Batch:
        replay = self.learner.replay
        if not len(replay):
            return batch
        old = self.learner.batch(replay[torch.randint_like(batch.samples, len(replay))])
        share = self.shares[torch.randint_like(replay[:1], len(self.shares))]
        return batch._replace(a=batch.a.lerp(old.a, share), b=batch.b.lerp(old.b, share))


METHOD = Lump
