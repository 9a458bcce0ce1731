"""Which device a round trains on, and in what precision."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from hpq_edge.settings import TrainingSettings


def training_device(settings: TrainingSettings) -> torch.device:
    return torch.device("cuda" if settings.device == "auto" and torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only the real thing counts."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    with contextlib.suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, batch: int) -> Tensor:
    """Maps over `inputs`, in smaller batches if the GPU runs out of memory."""
    while True:
        try:
            return torch.cat([function(part) for part in inputs.split(batch)])
        except torch.OutOfMemoryError:
            if batch == 1:
                raise
            batch //= 2
