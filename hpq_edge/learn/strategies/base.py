"""The hooks through which a strategy takes part in training, and what EWC and SI share."""

import torch
from torch import Tensor, nn

from hpq_edge.learn.learner import Learner
from hpq_edge.learn.lorentz import ManifoldParameter
from hpq_edge.learn.memories import Memory
from hpq_edge.learn.model import Embedding, Model
from hpq_edge.learn.views import Batch

IMPORTANCE_DECAY = 0.9  # at each round; without it, hundreds of rounds would freeze the model
SAMPLES_AT_ONCE = 64  # bounds the memory of a strategy's pass over the replay buffer


class Strategy:
    """A way to keep what earlier rounds learned. This one does nothing; a subclass overrides the hooks that it needs.

    `previous` is the frozen model from before this round, if any round trained it. `memory` is what `remember`
    returned in the last accepted round of the same scope.

    The hooks are listed in the order in which they run. `mix`, `penalty` and `adjust_gradients` are recorded in a
    CUDA graph, so they must not wait for the GPU or draw random numbers on the CPU.
    """

    weight = 1.0  # of its penalty against the learner's loss, before the setting `strategy_weight`

    def __init__(self, learner: Learner, previous: Model | None, memory: Memory) -> None:
        self.learner = learner
        self.previous = previous
        self.memory = memory
        self.strength = self.weight * learner.settings.strategy_weight
        self.prepare()

    def prepare(self) -> None:
        """Set up, before the first step."""

    def parameters(self) -> list[nn.Parameter]:
        """Return the strategy's own parameters, which are trained beside the head."""
        return []

    def mix(self, batch: Batch) -> Batch:
        """Return the batch to train on in place of this one."""
        return batch

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        """Return a term to add to the loss, given the embeddings of the batch's two views."""
        return None

    def adjust_gradients(self) -> None:
        """Change the gradients, between the backward pass and the optimiser's step."""

    def after_step(self) -> None:
        """Take note of the optimiser's step."""

    def remember(self, kept: Tensor) -> Memory:
        """Return the memory for the next round. `kept` are the samples that make up the new replay buffer."""
        return {}


class Anchored(Strategy):
    """Holds each parameter near its previous value, as firmly as its importance in the memory says."""

    def prepare(self) -> None:
        # A straight pull makes no sense on a manifold, so the codewords stay free.
        self.anchored = {
            name: parameter
            for name, parameter in self.learner.parameters().items()
            if not isinstance(parameter, ManifoldParameter)
        }
        start = dict((self.previous or self.learner.model).named_parameters())
        self.anchors = {name: start[name].detach().clone() for name in self.anchored}

    @torch.no_grad()
    def adjust_gradients(self) -> None:
        """Add the gradient of `strength * importance * (parameter - anchor)^2`."""
        for name, parameter in self.anchored.items():
            if name in self.memory and parameter.grad is not None:
                parameter.grad.addcmul_(self.memory[name], parameter - self.anchors[name], value=2 * self.strength)
