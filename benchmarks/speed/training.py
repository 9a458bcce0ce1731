"""Backbone training beside a loop written as lightly's examples are: SimCLR, two views, the same trainable layers."""

import math
import time

import torch
from lightly.data import LightlyDataset
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform

from hpq_edge.images import read_image
from hpq_edge.learn.augment import Augment
from hpq_edge.learn.hardware import training_device
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.loop import train
from hpq_edge.learn.model import Model
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.views import ImageViews
from hpq_edge.settings import Settings
from hpq_edge.system import keep_freed_memory
from speed.bench import row

BATCH = 64


def rate(ticks):
    return 2 * BATCH * (len(ticks) - 4) / (ticks[-1] - ticks[3])


def against_lightly(bench):
    settings, folder = Settings(objective="simclr"), bench.photos(640, (128, 128))
    device = training_device(settings.training)
    steps, wait = (200, torch.cuda.synchronize) if device.type == "cuda" else (16, lambda: None)
    backbone = Model(settings.model()).backbone
    backbone.freeze(settings.training.frozen_stages)
    network, theirs = torch.nn.Sequential(backbone, SimCLRProjectionHead(backbone.width, 512, 128)).to(device), []
    transform = SimCLRTransform(128, cj_strength=0.25, min_scale=0.5, gaussian_blur=0, normalize=None)
    loader = torch.utils.data.DataLoader(
        LightlyDataset(str(folder), transform),
        BATCH,
        shuffle=True,
        drop_last=True,
        num_workers=0 if device.type == "cpu" else 8,
    )
    optimizer, loss = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 2e-4), NTXentLoss()
    while len(theirs) < steps:
        for (a, b), *_ in loader:
            optimizer.zero_grad()
            loss(network(a.to(device)), network(b.to(device))).backward()
            optimizer.step()
            theirs.append(wait() or time.perf_counter())

    keep_freed_memory()  # as every round does
    images = torch.stack([torch.tensor(read_image(path, 128).pixels) for path in folder.iterdir()])
    model, pool, ours = (
        Model(settings.model()).to(device, memory_format=torch.channels_last),
        torch.arange(len(images), device=device),
        [],
    )
    views = ImageViews(images, Augment(0.5, 0.2, device), device)
    learner = Learner(model, views, Positives(pool[:, None]), pool, pool, pool[:0], BATCH, settings.training)
    train(learner, [], steps, math.inf, lambda _: ours.append(wait() or time.perf_counter()))

    yield row(
        f"backbone training on {device.type}, against lightly",
        rate(ours),
        rate(theirs),
        "images a second",
        lower_is_better=False,
    )
