"""A-GEM (Chaudhry et al., 2019): drop the part of a step that would raise the loss on replay images."""

import torch

from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import draw


class AveragedGem(Strategy):
    def adjust_gradients(self) -> None:
        if len(self.lesson.replay) < 2:
            return
        reference = self.lesson.gradients(draw(self.lesson.replay, self.lesson.batch_size))
        pairs = [(p.grad, reference[name]) for name, p in self.lesson.parameters().items() if p.grad is not None]
        agreement = torch.stack([(own * other).sum() for own, other in pairs]).sum()
        length = torch.stack([other.square().sum() for _, other in pairs]).sum()
        conflict = agreement.clamp_max(0) / length.clamp_min(1e-20)
        for own, other in pairs:
            own.sub_(conflict * other)


METHOD = AveragedGem
