"""Where a training step gets its inputs: augmented images, or features that were cached."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hpq_edge.learn.augment import Augment, as_input

FEATURE_NOISE = 0.15


class Batch(NamedTuple):
    samples: Tensor
    partners: Tensor  # their positives
    a: Tensor  # views of the samples
    b: Tensor  # views of the partners


class Views(Protocol):
    all_on_gpu: bool

    def clean(self, samples: Tensor) -> Tensor: ...

    def random(self, samples: Tensor) -> Tensor: ...


class ImageViews:
    def __init__(self, images: Tensor, augment: Augment | None, device: torch.device) -> None:
        fits = device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] // 4
        self.images = images.to(device) if fits else images
        self.augment, self.device, self.all_on_gpu = augment, device, fits

    def _take(self, samples: Tensor) -> Tensor:
        return self.images[samples.to(self.images.device)].to(self.device)

    def clean(self, samples: Tensor) -> Tensor:
        return as_input(self._take(samples))

    def random(self, samples: Tensor) -> Tensor:
        return self.augment(self._take(samples)) if self.augment else self.clean(samples)


class FeatureViews:
    def __init__(self, features: Tensor) -> None:
        self.features = features  # [views, N, D], the clean view first
        self.all_on_gpu = features.is_cuda

    def clean(self, samples: Tensor) -> Tensor:
        return self.features[0, samples]

    def random(self, samples: Tensor) -> Tensor:
        views = self.features[torch.randint_like(samples, len(self.features)), samples]
        if len(self.features) == 1:
            return views
        # A few cached views are soon memorised, so they get noise that is shaped like the data.
        one, other = self.features[0, torch.randint(self.features.shape[1], (2, len(samples)), device=samples.device)]
        return views.add_(one - other, alpha=FEATURE_NOISE)


def draw(samples: Tensor, count: int) -> Tensor:
    """Up to `count` of them, at random and without repeats."""
    return samples[torch.rand(len(samples), device=samples.device).argsort()[:count]]
