"""Keeps out of bfloat16 the convolutions that a CPU trains slowly in it, which nearly halves a backbone round.

oneDNN has no fast bfloat16 backward pass for a grouped convolution with a stride or a large kernel: one took sixty
times as long as in float32.
"""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

MAX_FAST_KERNEL = 3  # the largest that oneDNN has a fast path for


@contextlib.contextmanager
def slow_convolutions_in_float32(backbone: nn.Module) -> Iterator[None]:
    """Within this context, those of the backbone's convolutions ignore autocast on a CPU."""
    slow = [module for module in backbone.modules() if type(module) is nn.Conv2d and _is_slow(module)]
    for convolution in slow:
        convolution.forward = functools.partial(_forward_in_float32, convolution)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for convolution in slow:
            del convolution.forward  # uncovers the class's own


def _is_slow(convolution: nn.Conv2d) -> bool:
    if not convolution.weight.is_cpu or convolution.groups == 1:
        return False
    return convolution.stride[0] > 1 or convolution.kernel_size[0] > MAX_FAST_KERNEL


def _forward_in_float32(convolution: nn.Conv2d, inputs: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(convolution, inputs.float())
