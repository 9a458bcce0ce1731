"""A-GEM (Chaudhry et al., 2019): drop the part of a step that would raise the loss on replay images."""

import torch

from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import draw


class AveragedGem(Strategy):
    """Projects a gradient that opposes a replay batch's gradient until the two are at right angles."""

    def adjust_gradients(self) -> None:
        if len(self.learner.replay) < 2:
            return
        reference = self.learner.gradients(draw(self.learner.replay, self.learner.batch_size))
        trained = self.learner.parameters()
        gradients = {name: parameter.grad for name, parameter in trained.items() if parameter.grad is not None}
        agreement = torch.stack([(gradient * reference[name]).sum() for name, gradient in gradients.items()]).sum()
        squared_length = torch.stack([reference[name].square().sum() for name in gradients]).sum()
        conflict = agreement.clamp_max(0) / squared_length.clamp_min(1e-20)  # zero where they agree
        for name, gradient in gradients.items():
            gradient.sub_(conflict * reference[name])


METHOD = AveragedGem
