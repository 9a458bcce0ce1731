"""Quicker ways to compute a backbone's layers while it trains. The weights and their gradients are the same.

On a CPU with bfloat16, the float32 convolutions nearly halve a backbone round, and the folding saves a twentieth.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn


@contextlib.contextmanager
def quick_layers(backbone: nn.Module) -> Iterator[None]:
    """Within this context, replace the `forward` of the backbone's convolutions with quicker ones.

    Set the backbone's mode first, since batch norms that do not train are folded into their convolutions.
    """
    forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    for module in backbone.modules():
        if _is_plain_convolution(module):
            forwards[module] = functools.partial(_plain_forward, module)
        elif isinstance(module, ConvNormAct) and _is_foldable(module):
            forwards[module] = functools.partial(_folded_forward, module.conv, module.bn)
    for module, forward in forwards.items():
        module.forward = forward
    try:
        yield
    finally:
        for module in forwards:
            del module.forward  # uncovers the class's own


def _is_plain_convolution(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    """Subclasses do not count, since timm's pad or standardise in their own `forward`."""
    return type(module) is nn.Conv2d and module.padding_mode == "zeros"


def _is_foldable(block: ConvNormAct) -> bool:
    if not _is_plain_convolution(block.conv) or block.conv.bias is not None:
        return False
    has_anti_aliasing = getattr(block, "aa", None) is not None
    return not has_anti_aliasing and type(block.bn) is BatchNormAct2d and not block.bn.training


def _plain_forward(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    return _convolve(conv, inputs, conv.weight, conv.bias)


def _folded_forward(conv: nn.Conv2d, norm: BatchNormAct2d, inputs: Tensor) -> Tensor:
    """Apply a fixed batch norm to the convolution's weights, which are far fewer than its outputs."""
    assert norm.running_var is not None and norm.running_mean is not None
    gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    weight = conv.weight * gain[:, None, None, None]
    bias = norm.bias - norm.running_mean * gain
    return norm.act(_convolve(conv, inputs, weight, bias))


def _convolve(conv: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    geometry: tuple[Any, ...] = (conv.stride, conv.padding, conv.dilation, conv.groups)
    if inputs.is_cpu and conv.groups > 1 and (conv.stride[0] > 1 or conv.kernel_size[0] > 3):
        # oneDNN has no fast bfloat16 backward pass for these: one took sixty times as long as in float32.
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(inputs.float(), weight, bias, *geometry)
    return F.conv2d(inputs, weight, bias, *geometry)
