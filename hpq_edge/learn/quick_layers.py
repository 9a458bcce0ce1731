"""Quicker ways to compute a backbone's layers while it trains. The weights and their gradients are the same."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn


@contextlib.contextmanager
def quick_layers(backbone: nn.Module) -> Iterator[None]:
    """Enter with the backbone's mode already set: batch norms that do not train are folded into their convolutions."""
    forwards: dict[nn.Module, functools.partial[Tensor]] = {}
    for module in backbone.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            forwards[module] = functools.partial(_plain, module)
        elif isinstance(module, ConvNormAct) and _foldable(module):
            forwards[module] = functools.partial(_folded, module.conv, module.bn)
    for module, forward in forwards.items():
        module.forward = forward
    try:
        yield
    finally:
        for module in forwards:
            del module.forward


def _foldable(block: ConvNormAct) -> bool:
    plain = type(block.conv) is nn.Conv2d and block.conv.bias is None and getattr(block, "aa", None) is None
    return plain and type(block.bn) is BatchNormAct2d and not block.bn.training


def _plain(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    return _convolve(conv, inputs, conv.weight, conv.bias)


def _folded(conv: nn.Conv2d, norm: BatchNormAct2d, inputs: Tensor) -> Tensor:
    assert norm.running_var is not None and norm.running_mean is not None
    gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    weight, bias = conv.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain
    return norm.act(_convolve(conv, inputs, weight, bias))


def _convolve(conv: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if inputs.is_cpu and conv.groups > 1 and (conv.stride[0] > 1 or conv.kernel_size[0] > 3):
        # oneDNN has no fast bfloat16 backward pass for these: one took sixty times as long as in float32.
        with torch.autocast("cpu", enabled=False):
            return conv._conv_forward(inputs.float(), weight, bias)
    return conv._conv_forward(inputs, weight, bias)
