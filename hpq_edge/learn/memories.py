"""Strategies' memories travel in the generation's folder, so they survive restarts and follow a roll-back."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from hpq_edge import bundle
from hpq_edge.learn.strategies.base import Memory


class Memories:
    def __init__(self, folder: Path | None, device: torch.device) -> None:
        present = folder is not None and (folder / bundle.MEMORY).exists()
        self._tensors = load_file(folder / bundle.MEMORY, str(device)) if folder and present else {}

    def get(self, owner: str) -> Memory:
        prefix = f"{owner}/"
        return {name.removeprefix(prefix): value for name, value in self._tensors.items() if name.startswith(prefix)}

    def put(self, owner: str, memory: Memory) -> None:
        self._tensors = {name: value for name, value in self._tensors.items() if not name.startswith(f"{owner}/")}
        self._tensors.update({f"{owner}/{name}": value for name, value in memory.items()})

    def save(self, folder: Path) -> None:
        if self._tensors:
            tensors = {name: value.detach().cpu().contiguous() for name, value in self._tensors.items()}
            save_file(tensors, folder / bundle.MEMORY)
