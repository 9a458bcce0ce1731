"""Synaptic intelligence (Zenke et al., 2017): importance is how much each parameter's path lowered the loss."""

import torch
from torch import Tensor

from hpq_edge.learn.memories import Memory
from hpq_edge.learn.strategies.base import IMPORTANCE_DECAY, Anchored

DAMPING = 1e-3  # bounds the importance of a parameter that has hardly moved


class SynapticIntelligence(Anchored):
    """Anchors each parameter by the loss that its steps saved, over the square of how far it moved."""

    weight = 4.0

    def prepare(self) -> None:
        super().prepare()
        self.path_integrals = {name: torch.zeros_like(parameter) for name, parameter in self.anchored.items()}
        self.before_step: dict[str, tuple[Tensor, Tensor]] = {}  # each parameter's value and gradient

    def adjust_gradients(self) -> None:
        # Taken first, so that the anchors' own pull earns no importance.
        self.before_step = {
            name: (parameter.detach().clone(), parameter.grad.clone())
            for name, parameter in self.anchored.items()
            if parameter.grad is not None
        }
        super().adjust_gradients()

    @torch.no_grad()
    def after_step(self) -> None:
        for name, (value, gradient) in self.before_step.items():
            self.path_integrals[name].addcmul_(gradient, value - self.anchored[name])

    @torch.no_grad()
    def remember(self, kept: Tensor) -> Memory:
        importances = {}
        for name, parameter in self.anchored.items():
            squared_change = (parameter - self.anchors[name]).square()
            earned = self.path_integrals[name].clamp_min(0) / (squared_change + DAMPING)
            importances[name] = earned + IMPORTANCE_DECAY * self.memory.get(name, 0)
        return importances


METHOD = SynapticIntelligence
