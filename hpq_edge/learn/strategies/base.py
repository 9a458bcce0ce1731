"""The hooks through which a strategy takes part in training."""

import geoopt
import torch
from torch import Tensor, nn

from hpq_edge.learn.lesson import Lesson
from hpq_edge.learn.model import Embedding, Model
from hpq_edge.learn.views import Batch

Memory = dict[str, Tensor]
DECAY = 0.9  # of remembered importance; without it, hundreds of rounds would freeze the model


def remembered_rows(memory: Memory, keys: Tensor) -> Tensor:
    """For each image's key, its row in a memory that lists its `keys`, or -1."""
    rows = {key: row for row, key in enumerate(memory["keys"].tolist())} if memory else {}
    return torch.tensor([rows.get(key, -1) for key in keys.tolist()], device=keys.device)


class Strategy:
    weight = 1.0

    def __init__(self, lesson: Lesson, previous: Model | None, memory: Memory) -> None:
        """`previous` is the frozen model from before this round, if any round trained it.

        `memory` is what `remember` returned in the last accepted round of the same scope.
        """
        self.lesson, self.previous, self.memory = lesson, previous, memory
        self.strength = self.weight * lesson.settings.strategy_weight
        self.prepare()

    def prepare(self) -> None:
        """Before the first step."""

    def parameters(self) -> list[nn.Parameter]:
        """Its own, to be trained beside the head."""
        return []

    def mix(self, batch: Batch) -> Batch:
        return batch

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        return None

    def adjust_gradients(self) -> None:
        """Between the backward pass and the step."""

    def after_step(self) -> None:
        """After each step."""

    def remember(self, kept: Tensor) -> Memory:
        """When the round ends. `kept` are the samples that make up the replay buffer from now on, in order."""
        return {}


class Anchored(Strategy):
    """Holds each parameter near its previous value, as firmly as its remembered importance says."""

    def prepare(self) -> None:
        # A straight pull makes no sense on a manifold, so the codewords stay free.
        trained = self.lesson.parameters().items()
        self.held = {name: p for name, p in trained if not isinstance(p, geoopt.ManifoldParameter)}
        start = dict((self.previous or self.lesson.model).named_parameters())
        self.anchors = {name: start[name].detach().clone() for name in self.held}

    @torch.no_grad()
    def adjust_gradients(self) -> None:
        """Adds the gradient of `strength * importance * (parameter - anchor)^2`."""
        for name, parameter in self.held.items():
            if name in self.memory and parameter.grad is not None:
                parameter.grad.addcmul_(self.memory[name], parameter - self.anchors[name], value=2 * self.strength)
