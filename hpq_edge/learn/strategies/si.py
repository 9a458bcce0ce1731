"""Synaptic intelligence (Zenke et al., 2017): importance is how much each parameter's path lowered the loss."""

import torch
from torch import Tensor

from hpq_edge.learn.strategies.base import DECAY, Anchored, Memory

DAMPING = 1e-3


class SynapticIntelligence(Anchored):
    weight = 4.0

    def prepare(self) -> None:
        super().prepare()
        self.path = {name: torch.zeros_like(parameter) for name, parameter in self.held.items()}
        self.before: dict[str, tuple[Tensor, Tensor]] = {}

    def adjust_gradients(self) -> None:
        held = self.held.items()
        self.before = {name: (p.detach().clone(), p.grad.clone()) for name, p in held if p.grad is not None}
        super().adjust_gradients()

    @torch.no_grad()
    def after_step(self) -> None:
        for name, (value, gradient) in self.before.items():
            self.path[name].addcmul_(gradient, value - self.held[name])

    @torch.no_grad()
    def remember(self, kept: Tensor) -> Memory:
        return {
            name: self.path[name].clamp_min(0) / ((parameter - self.anchors[name]).square() + DAMPING)
            + DECAY * self.memory.get(name, 0)
            for name, parameter in self.held.items()
        }


METHOD = SynapticIntelligence
