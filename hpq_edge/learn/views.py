"""Where a training step gets its inputs: augmented images, or features that were cached."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hpq_edge.learn.augment import Augment, as_input


class Batch(NamedTuple):
    samples: Tensor  # which samples `a` shows
    a: Tensor
    b: Tensor  # views of their positives


class Views(Protocol):
    def clean(self, samples: Tensor) -> Tensor: ...

    def random(self, samples: Tensor) -> Tensor: ...


class ImageViews:
    def __init__(self, images: Tensor, augment: Augment | None, device: torch.device) -> None:
        fits = device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] // 4
        self.images = images.to(device) if fits else images
        self.augment, self.device = augment, device

    def _take(self, samples: Tensor) -> Tensor:
        return self.images[samples.to(self.images.device)].to(self.device)

    def clean(self, samples: Tensor) -> Tensor:
        return as_input(self._take(samples))

    def random(self, samples: Tensor) -> Tensor:
        return self.augment(self._take(samples)) if self.augment else self.clean(samples)


class FeatureViews:
    def __init__(self, features: Tensor) -> None:
        self.features = features  # [views, N, D], the clean view first

    def clean(self, samples: Tensor) -> Tensor:
        return self.features[0, samples]

    def random(self, samples: Tensor) -> Tensor:
        return self.features[torch.randint_like(samples, len(self.features)), samples]


def draw(samples: Tensor, count: int) -> Tensor:
    """Up to `count` of them, at random and without repeats."""
    return samples[torch.randperm(len(samples), device=samples.device)[:count]]
