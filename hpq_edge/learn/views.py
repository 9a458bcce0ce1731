"""Where a training step gets its inputs: augmented images, or features that were cached."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hpq_edge.learn.augment import Augment, as_input

FEATURE_NOISE = 0.15  # how much of the difference between two random samples is added to a cached view
MAX_GPU_SHARE = 0.25  # of its free memory; images that need more stay on the CPU


class Batch(NamedTuple):
    """The inputs of one step: pairs that should embed alike."""

    samples: Tensor
    partners: Tensor  # their positives
    a: Tensor  # views of the samples
    b: Tensor  # views of the partners


class Views(Protocol):
    """Gives the model's inputs for samples, by their indices."""

    all_on_gpu: bool  # if so, a step can be replayed as a CUDA graph

    def clean(self, samples: Tensor) -> Tensor:
        """Return the samples as they are."""

    def random(self, samples: Tensor) -> Tensor:
        """Return a random view of each sample."""


class ImageViews:
    """Views of uint8 images [N, H, W, 3], for training the backbone."""

    def __init__(self, images: Tensor, augment: Augment | None, device: torch.device) -> None:
        self.all_on_gpu = device.type == "cuda" and images.nbytes < MAX_GPU_SHARE * torch.cuda.mem_get_info(device)[0]
        self.images = images.to(device) if self.all_on_gpu else images
        self.augment = augment
        self.device = device

    def clean(self, samples: Tensor) -> Tensor:
        return as_input(self._take(samples))

    def random(self, samples: Tensor) -> Tensor:
        return self.augment(self._take(samples)) if self.augment else self.clean(samples)

    def _take(self, samples: Tensor) -> Tensor:
        return self.images[samples.to(self.images.device)].to(self.device)


class FeatureViews:
    """Cached features [views, N, D] with the clean view first, for training the head alone."""

    def __init__(self, features: Tensor) -> None:
        self.features = features
        self.all_on_gpu = features.is_cuda

    def clean(self, samples: Tensor) -> Tensor:
        return self.features[0, samples]

    def random(self, samples: Tensor) -> Tensor:
        view_count, sample_count, _ = self.features.shape
        views = self.features[torch.randint_like(samples, view_count), samples]
        if view_count == 1:
            return views
        # A few cached views are soon memorised, so they get noise that is shaped like the data.
        one, other = self.clean(torch.randint(sample_count, (2, len(samples)), device=samples.device))
        return views.add_(one - other, alpha=FEATURE_NOISE)


def draw(samples: Tensor, count: int) -> Tensor:
    """Return up to `count` of the samples, at random and without repeats."""
    return samples[torch.rand(len(samples), device=samples.device).argsort()[:count]]
