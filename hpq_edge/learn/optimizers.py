"""The optimisers of a round, and their learning-rate schedule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hpq_edge.learn import lorentz
from hpq_edge.settings import TrainingSettings

WARM_UP = 0.1  # the share of the training over which the rates rise to their peaks
FIRST_RATE = 0.04  # the share of its peak from which a rate rises
BACKBONE_WARM_UP_STEPS = 200  # at least: Adam's first steps are all of full size, which scatters pretrained features
MANIFOLD_RATE_CAP = 3e-3  # for the codewords' Adam, since LARS's rates are far too high for it

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8

LARS_MOMENTUM = 0.9
LARS_TRUST = 0.02  # the length of a step at a rate of 1, as a share of the weight's norm
LARS_WEIGHT_DECAY = 1e-4


class LARS(torch.optim.SGD):
    """SGD with each weight matrix's step scaled to its norm (You et al., 2017). Biases and norms get plain SGD."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, momentum=LARS_MOMENTUM)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.ndim > 1 and weight.grad is not None:
                    weight_norm, gradient_norm = weight.norm(), weight.grad.norm()
                    ratio = LARS_TRUST * weight_norm / (gradient_norm + LARS_WEIGHT_DECAY * weight_norm)
                    ratio = torch.where(weight_norm * gradient_norm > 0, ratio, 1)  # an `if` would wait for the GPU
                    weight.grad.add_(weight, alpha=LARS_WEIGHT_DECAY).mul_(ratio)
        super().step()


class RiemannianAdam(torch.optim.Optimizer):
    """Adam for points of the unit hyperboloid, which move along its geodesics (Becigneul and Ganea, 2019).

    geoopt has one too, but cannot be imported beside torch 2.16.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})
        self.steps = 0

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.steps += 1
        for group in self.param_groups:
            for points in group["params"]:
                if points.grad is not None:
                    self._move(points, points.grad, group["lr"])

    def _move(self, points: Tensor, flat_gradient: Tensor, rate: float) -> None:
        first_beta, second_beta = ADAM_BETAS
        state = self.state[points]
        gradient = lorentz.tangent_part(points, lorentz.flip_time(flat_gradient))
        # One variance for each point, since its coordinates mean something else wherever it moves.
        squared_length = lorentz.inner(gradient, gradient).clamp_min(0)[..., None]
        momentum = first_beta * state.get("momentum", 0) + (1 - first_beta) * gradient
        variance = second_beta * state.get("variance", 0) + (1 - second_beta) * squared_length

        deviation = (variance / (1 - second_beta**self.steps)).sqrt()
        direction = momentum / (1 - first_beta**self.steps) / (deviation + ADAM_EPSILON)
        moved = lorentz.expmap(points, -rate * direction)
        state.update(momentum=lorentz.transport(points, moved, momentum), variance=variance)
        points.copy_(moved)


class Optimizers:
    """Steps all of a stage's parameters: flat ones by AdamW or LARS, and those on a manifold by Riemannian Adam.

    With AdamW the rates follow one cycle. With LARS they are constant, as in the paper.
    """

    def __init__(
        self, backbone: Sequence[nn.Parameter], head: Sequence[nn.Parameter], settings: TrainingSettings
    ) -> None:
        curved = [parameter for parameter in head if isinstance(parameter, lorentz.ManifoldParameter)]
        flat = [parameter for parameter in head if not isinstance(parameter, lorentz.ManifoldParameter)]
        groups: list[dict[str, Any]] = [
            {"params": list(backbone), "lr": settings.backbone_rate},
            {"params": flat, "lr": settings.head_rate},
        ]
        self.one_cycle = settings.optimizer == "adamw"
        self.optimizers: list[torch.optim.Optimizer] = []
        self.optimizers.append(torch.optim.AdamW(groups, fused=True) if self.one_cycle else LARS(groups))
        if curved:
            rate = min(settings.head_rate, MANIFOLD_RATE_CAP)
            self.optimizers.append(RiemannianAdam(curved, rate))
        self.groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        self.peak_rates = [group["lr"] for group in self.groups]
        self.steps = 0

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def step(self, done: float) -> None:
        """Take one step. `done` is the share of the training that is behind, by steps or by time."""
        self.steps += 1
        if self.one_cycle:
            for group, peak in zip(self.groups, self.peak_rates, strict=True):
                group["lr"] = peak * _one_cycle(done)
            backbone, backbone_peak = self.groups[0], self.peak_rates[0]
            backbone["lr"] = min(backbone["lr"], backbone_peak * self.steps / BACKBONE_WARM_UP_STEPS)
        for optimizer in self.optimizers:
            optimizer.step()


def _one_cycle(done: float) -> float:
    """Return the rate as a share of its peak: a straight rise, and then half a cosine down to zero."""
    if done < WARM_UP:
        return FIRST_RATE + (1 - FIRST_RATE) * done / WARM_UP
    return (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
