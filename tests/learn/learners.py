"""A learner that is small enough to train in a test, and ways to train and compare it."""

import math

import torch

from hpq_edge.learn.augment import Augment
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.loop import train
from hpq_edge.learn.model import Model
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.views import FeatureViews, ImageViews
from hpq_edge.settings import Settings

CLUSTERS = 8
SAMPLES = 128
POOL = 96  # the other samples are the replay buffer


def small_learner(device="cpu", images=False, **chosen):
    """Return a learner with a tiny backbone, on images or on cached features. Sample i is in cluster i % CLUSTERS."""
    torch.manual_seed(0)
    settings = Settings({"backbone": "test_resnet", "weights": "random", "size": 32, "frozen_stages": 1}, **chosen)
    model = Model(settings.model()).to(device)
    samples = torch.arange(SAMPLES, device=device)
    clusters = torch.arange(SAMPLES) % CLUSTERS
    if images:
        mosaics = torch.randint(256, (CLUSTERS, 4, 4, 3), dtype=torch.uint8)
        pixels = mosaics[clusters].repeat_interleave(8, 1).repeat_interleave(8, 2)
        views = ImageViews(pixels, Augment(0.5, 0.2, samples.device), samples.device)
    else:
        centres = torch.randn(CLUSTERS, model.backbone.width)[clusters]
        views = FeatureViews((centres + 0.7 * torch.randn(2, *centres.shape)).to(device))
    next_in_cluster = (samples + CLUSTERS) % SAMPLES
    positives = Positives(torch.stack([samples, next_in_cluster], 1), space=torch.eye(CLUSTERS)[clusters].to(device))
    return Learner(
        model=model,
        views=views,
        positives=positives,
        keys=samples,
        pool=samples[:POOL],
        replay=samples[POOL:],
        batch_size=32,
        settings=settings.training,
    )


def take_steps(learner, strategies, steps):
    return train(learner, strategies, steps, math.inf, lambda done: None)


def flat_weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
