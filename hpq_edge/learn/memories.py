"""What strategies and the teacher carry from one round to the next.

Memories are saved in the generation's folder, so they survive restarts and follow a roll-back.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from hpq_edge import bundle

Memory = dict[str, Tensor]
Memories = dict[str, Memory]  # by owner, such as "der.head" or "teacher.auto"


def load_memories(generation: Path, device: torch.device) -> Memories:
    """Return the memories in a generation's folder, which may have none."""
    memories: Memories = {}
    if (generation / bundle.MEMORY).exists():
        for stored_name, tensor in load_file(generation / bundle.MEMORY, str(device)).items():
            owner, _, name = stored_name.rpartition("/")
            memories.setdefault(owner, {})[name] = tensor
    return memories


def save_memories(memories: Memories, generation: Path) -> None:
    """Write the memories into a generation's folder, unless all are empty."""
    tensors = {
        f"{owner}/{name}": tensor.detach().cpu().contiguous()
        for owner, memory in memories.items()
        for name, tensor in memory.items()
    }
    if tensors:
        save_file(tensors, generation / bundle.MEMORY)


def remembered_rows(memory: Memory, keys: Tensor) -> Tensor:
    """Return each image's row in a memory that lists images under "keys", or -1 for an image that it lacks."""
    rows = {key: row for row, key in enumerate(memory["keys"].tolist())} if memory else {}
    return torch.tensor([rows.get(key, -1) for key in keys.tolist()], device=keys.device)
