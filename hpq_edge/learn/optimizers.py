"""The optimisers of a round, and their schedule."""

import math
from collections.abc import Iterable
from typing import Any

import geoopt
import torch
from torch import nn

from hpq_edge.settings import TrainingSettings

WARM_UP = 0.1
BACKBONE_WARM_UP_STEPS = 200  # Adam's first steps are all of full size, which scatters pretrained features
MANIFOLD_RATE_CAP = 3e-3  # LARS's rates are far too high for Adam


class LARS(torch.optim.SGD):
    """SGD with each weight matrix's step scaled to its norm (You et al., 2017). Biases and norms get plain SGD."""

    def __init__(self, groups: list[dict[str, Any]], trust: float = 0.02, decay: float = 1e-4) -> None:
        super().__init__(groups, momentum=0.9)
        self.trust, self.decay = trust, decay

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        weights = [p for group in self.param_groups for p in group["params"] if p.ndim > 1 and p.grad is not None]
        gradients = [weight.grad for weight in weights]
        if weights:
            sizes, slopes = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, gradients))
            scales = torch.where(sizes * slopes > 0, self.trust * sizes / (slopes + self.decay * sizes), 1)
            torch._foreach_add_(gradients, weights, alpha=self.decay)
            torch._foreach_mul_(gradients, scales.unbind())
        super().step()


class Optimizers:
    """AdamW or LARS for flat parameters, and Riemannian Adam for those on a manifold."""

    def __init__(
        self, backbone: Iterable[nn.Parameter], head: Iterable[nn.Parameter], settings: TrainingSettings
    ) -> None:
        head = list(head)
        curved = [parameter for parameter in head if isinstance(parameter, geoopt.ManifoldParameter)]
        groups: list[dict[str, Any]] = [
            {"params": list(backbone), "lr": settings.backbone_rate},
            {"params": [p for p in head if not isinstance(p, geoopt.ManifoldParameter)], "lr": settings.head_rate},
        ]
        self.cycle, self.steps = settings.optimizer == "adamw", 0
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, fused=True) if self.cycle else LARS(groups)
        ]
        if curved:
            rate = min(settings.head_rate, MANIFOLD_RATE_CAP)
            self.parts.append(geoopt.optim.RiemannianAdam(curved, lr=rate, stabilize=10))
        self.peaks = [(group, group["lr"]) for part in self.parts for group in part.param_groups]

    def zero_grad(self) -> None:
        for part in self.parts:
            part.zero_grad()

    def step(self, done: float) -> None:
        """`done` is the share of the training that is behind, by steps or by time."""
        if self.cycle:
            falling = (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
            for group, peak in self.peaks:
                group["lr"] = peak * (0.04 + 0.96 * done / WARM_UP if done < WARM_UP else falling)
            self.steps += 1
            backbone, peak = self.peaks[0]
            backbone["lr"] = min(backbone["lr"], peak * self.steps / BACKBONE_WARM_UP_STEPS)
        for part in self.parts:
            part.step()
