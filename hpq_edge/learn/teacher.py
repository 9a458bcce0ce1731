"""An optional larger, frozen model that looks at the samples once. It costs nothing at inference."""

import logging
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hpq_edge.errors import UserError
from hpq_edge.learn.augment import as_input
from hpq_edge.learn.backbone import Backbone
from hpq_edge.learn.hardware import has_bfloat16, in_batches
from hpq_edge.learn.lesson import Lesson
from hpq_edge.learn.model import Embedding
from hpq_edge.learn.strategies.base import Memory, Strategy, remembered_rows
from hpq_edge.learn.views import Batch, draw
from hpq_edge.settings import TrainingSettings

DEFAULT = "vit_small_patch14_dinov2.lvd142m"
SIZE = 112  # a whole number of 14- and 16-pixel patches
TEACHER_TEMPERATURE, STUDENT_TEMPERATURE = 0.1, 0.07
log = logging.getLogger(__name__)


def teacher_features(
    settings: TrainingSettings, images: Tensor, keys: Tensor, memory: Memory, chunks: Iterable[slice]
) -> Tensor | None:
    """Of the images that `chunks` reach, or None if the default teacher's weights cannot be had.

    It looks only at those that `memory` lacks.
    """
    name, weights, device = settings.teacher, settings.teacher_weights, keys.device
    try:
        teacher = Backbone(DEFAULT if name == "auto" else name, weights, SIZE).to(device)
    except UserError:
        if (name, weights) != ("auto", "pretrained"):
            raise
        log.warning("The weights of the teacher %s cannot be had, so this round trains without one.", DEFAULT)
        return None

    def look(rows: Tensor) -> Tensor:
        inputs = F.interpolate(as_input(images[rows].to(device)), SIZE, mode="bilinear", antialias=True)
        return teacher(inputs).float()

    rows = remembered_rows(memory, keys)
    features = memory["features"][rows].float() if memory else torch.empty(len(keys), teacher.width, device=device)
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
        for part in chunks:
            if len(unseen := (rows[part] < 0).nonzero()[:, 0].cpu() + part.start):
                features[unseen] = in_batches(look, unseen, len(unseen))
    return features[: part.stop]


class FollowTeacher(Strategy):
    """Makes the teacher's view a cosine target for a linear map of the backbone's features."""

    weight = 10.0

    def __init__(self, lesson: Lesson, targets: Tensor, features: Tensor) -> None:
        super().__init__(lesson, None, {})
        self.targets = targets
        # Least squares starts the map at its best, so that its first gradients do not scatter the backbone.
        inputs = F.layer_norm(features, features.shape[1:])
        self.centre = inputs.mean(0)
        inputs = inputs - self.centre
        ridge = 0.1 * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
        # On the CPU, since some Jetson builds of torch fail in CUDA's linear algebra.
        fitted = torch.linalg.solve((inputs.T @ inputs + ridge).cpu(), (inputs.T @ targets).cpu()).to(inputs.device)
        self.map = nn.Parameter((fitted / fitted.std()).contiguous())

    def prepare(self) -> None:
        lesson = self.lesson
        with torch.no_grad():
            mixes = [lesson.with_replay(draw(lesson.pool, lesson.batch_size)) for _ in range(4)]
            seen = [lesson.embed(lesson.model, lesson.views.random(samples)).learned for samples in mixes]
        self.likeness = torch.stack([_mean_cosine(features) for features in seen]).mean()

    def parameters(self) -> list[nn.Parameter]:
        return [self.map]

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        features, targets = torch.cat([a.learned, b.learned]), self.targets[torch.cat([batch.samples, batch.partners])]
        guess = (F.layer_norm(features, self.centre.shape) - self.centre) @ self.map
        # Every other loss centres the features, so their common offset would grow from round to round
        # until all pictures looked alike to the shift detector.
        drift = (_mean_cosine(a.learned) - self.likeness).abs()
        return self.weight * ((1 - F.cosine_similarity(guess, targets)).mean() + drift)


class RankLikeTeacher(Strategy):
    """Makes the features' own cosines rank a batch as the teacher's do.

    The teacher never changes, so this holds old scenes as DER does, without pinning them to what an earlier round knew.
    """

    weight = 3.0

    def __init__(self, lesson: Lesson, targets: Tensor) -> None:
        super().__init__(lesson, None, {})
        self.targets = targets

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        own = F.normalize(torch.cat([a.learned, b.learned]), dim=1)
        taught = self.targets[torch.cat([batch.samples, batch.partners])]
        itself = 1e4 * torch.eye(len(own), device=own.device)
        wanted = torch.softmax(taught @ taught.T / TEACHER_TEMPERATURE - itself, 1)
        return self.strength * F.cross_entropy(own @ own.T / STUDENT_TEMPERATURE - itself, wanted)


def _mean_cosine(features: Tensor) -> Tensor:
    return F.normalize(features, dim=1).mean(0).square().sum()
