import torch

from hpq_edge.learn.augment import Augment
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.model import Model
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.views import FeatureViews, ImageViews
from hpq_edge.settings import Settings

CLUSTERS = 8


def small_learner(device="cpu", images=False, **chosen):
    """96 pool and 32 replay samples in eight clusters, on a tiny backbone."""
    torch.manual_seed(0)
    settings = Settings({"backbone": "test_resnet", "weights": "random", "size": 32, "frozen_stages": 1}, **chosen)
    model, samples = Model(settings.model()).to(device), torch.arange(128, device=device)
    if images:
        pixels = torch.randint(256, (CLUSTERS, 4, 4, 3), dtype=torch.uint8).repeat(16, 1, 1, 1)
        pixels = pixels.repeat_interleave(8, 1).repeat_interleave(8, 2)
        views = ImageViews(pixels, Augment(0.5, 0.2, samples.device), samples.device)
    else:
        centres = torch.randn(CLUSTERS, model.backbone.width).repeat(16, 1)
        views = FeatureViews((centres + 0.7 * torch.randn(2, *centres.shape)).to(device))
    positives = Positives(
        torch.stack([samples, (samples + CLUSTERS) % 128], 1), torch.eye(CLUSTERS, device=device).repeat(16, 1)
    )
    return Learner(model, views, positives, samples, samples[:96], samples[96:], 32, settings.training)
