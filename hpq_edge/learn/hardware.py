"""Which device a round trains on, and in what precision."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from hpq_edge.settings import TrainingSettings

log = logging.getLogger(__name__)


def training_device(settings: TrainingSettings) -> torch.device:
    """Return the GPU, if it is allowed and a trial step runs on it; otherwise the CPU."""
    if settings.device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        _try_a_step(torch.device("cuda"))
    except (RuntimeError, AssertionError) as error:  # a card older than torch's build still counts as available
        log.warning(
            "torch cannot use the GPU (%s), so this round trains on the CPU; install a build of torch for this card.",
            str(error).strip().splitlines()[0][:200],
        )
        return torch.device("cpu")
    return torch.device("cuda")


def _try_a_step(device: torch.device) -> None:
    weights = torch.ones(4, 3, 3, 3, device=device, requires_grad=True)
    features = torch.conv2d(torch.ones(2, 3, 8, 8, device=device), weights).flatten(1)
    loss = (features @ features.T).sum()
    loss.backward()
    loss.item()  # a kernel's failure shows only once its result is waited for


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes in bfloat16 natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    with contextlib.suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, batch: int) -> Tensor:
    """Return the function's outputs for all inputs, without gradients. It halves the batch if memory runs out."""
    while True:
        try:
            return torch.cat([function(part) for part in inputs.split(batch)])
        except torch.OutOfMemoryError:
            if batch == 1:
                raise
            batch //= 2
