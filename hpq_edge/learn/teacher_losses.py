"""The two losses through which a teacher trains the backbone.

They join the training loop as strategies do, but a user does not choose them by name.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hpq_edge.learn.learner import Learner
from hpq_edge.learn.model import Embedding
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch, draw

RIDGE = 0.1  # for each sample: how hard the first fit of the linear map is regularised
MEAN_COSINE_BATCHES = 4  # over which the features' mean cosine is measured before training
TEACHER_TEMPERATURE = 0.1  # lower puts more of the target on the teacher's very nearest samples
STUDENT_TEMPERATURE = 0.07  # lower lets smaller gaps between the backbone's cosines meet that target
SELF_PENALTY = 1e4  # takes a sample's own logit out of its softmax


class TeacherRegression(Strategy):
    """Trains the backbone so that a linear map of its features points where the teacher's features do.

    `targets` are the teacher's unit vectors for all samples, and `features` are the backbone's before training.
    """

    weight = 10.0

    def __init__(self, learner: Learner, targets: Tensor, features: Tensor) -> None:
        super().__init__(learner, None, {})
        self.targets = targets
        normalised = F.layer_norm(features, features.shape[1:])
        self.centre = normalised.mean(0)
        # The map starts at its best, so that its first gradients do not scatter the backbone.
        fitted = _ridge_regression(normalised - self.centre, targets)
        self.linear_map = nn.Parameter((fitted / fitted.std()).contiguous())

    @torch.no_grad()
    def prepare(self) -> None:
        learner = self.learner
        batches = [learner.with_replay(draw(learner.pool, learner.batch_size)) for _ in range(MEAN_COSINE_BATCHES)]
        features = [learner.embed(learner.model, learner.views.random(samples)).learned for samples in batches]
        self.first_mean_cosine = torch.stack([_mean_cosine(batch) for batch in features]).mean()

    def parameters(self) -> list[nn.Parameter]:
        return [self.linear_map]

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        features = torch.cat([a.learned, b.learned])
        targets = self.targets[torch.cat([batch.samples, batch.partners])]
        predictions = (F.layer_norm(features, self.centre.shape) - self.centre) @ self.linear_map
        # Every other loss centres the features, so their common offset would grow from round to round
        # until all pictures looked alike to the shift detector.
        drift = (_mean_cosine(a.learned) - self.first_mean_cosine).abs()
        return self.weight * ((1 - F.cosine_similarity(predictions, targets)).mean() + drift)


class TeacherRanking(Strategy):
    """Trains the backbone so that its features' cosines rank a batch as the teacher's do.

    The teacher never changes, so this holds old scenes as DER does, without pinning them to what an earlier round knew.
    """

    weight = 3.0

    def __init__(self, learner: Learner, targets: Tensor) -> None:
        super().__init__(learner, None, {})
        self.targets = targets

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor:
        student = F.normalize(torch.cat([a.learned, b.learned]), dim=1)
        teacher = self.targets[torch.cat([batch.samples, batch.partners])]
        self_penalty = SELF_PENALTY * torch.eye(len(student), device=student.device)
        soft_targets = torch.softmax(teacher @ teacher.T / TEACHER_TEMPERATURE - self_penalty, 1)
        return self.strength * F.cross_entropy(student @ student.T / STUDENT_TEMPERATURE - self_penalty, soft_targets)


def _ridge_regression(inputs: Tensor, targets: Tensor) -> Tensor:
    ridge = RIDGE * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
    # On the CPU, since some Jetson builds of torch fail in CUDA's linear algebra.
    return torch.linalg.solve((inputs.T @ inputs + ridge).cpu(), (inputs.T @ targets).cpu()).to(inputs.device)


def _mean_cosine(features: Tensor) -> Tensor:
    """Return the mean cosine over all pairs of rows, which is the squared length of their mean direction."""
    return F.normalize(features, dim=1).mean(0).square().sum()
