"""Topology preservation (after TPCIL, Tao et al., 2020): the replay images' neighbour graph keeps its edge lengths."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.model import Embedding, Model
from hpq_edge.learn.positives import nearest
from hpq_edge.learn.strategies.base import SAMPLES_AT_ONCE, Strategy
from hpq_edge.learn.views import Batch

NEIGHBOURS = 7  # edges from each replay image
MIN_UNIT = 0.01  # keeps the penalty bounded where all edges are of one length


class Topology(Strategy):
    """Adds a Huber loss between random edges' lengths now and under the previous model."""

    weight = 10.0

    def prepare(self) -> None:
        self.edges: Tensor | None = None  # [2, E]: the samples at their two ends
        replay = self.learner.replay
        previous = self.previous
        if previous is None or len(replay) < 2:
            return
        points = in_batches(lambda samples: self._points(previous, samples), replay, SAMPLES_AT_ONCE)
        ends = nearest(points, min(NEIGHBOURS, len(replay) - 1))
        self.edges = torch.stack([replay[:, None].expand_as(ends), replay[ends]]).flatten(1)
        self.lengths = (points[:, None] - points[ends]).norm(dim=-1).flatten()
        # Changes count against the spread of the lengths, so that one weight serves every model.
        self.unit = self.lengths.std().clamp_min(MIN_UNIT)

    def _points(self, model: Model, samples: Tensor) -> Tensor:
        return F.normalize(self.learner.embed(model, self.learner.views.clean(samples)).learned, dim=1)

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if self.edges is None:
            return None
        count = max(2, self.learner.batch_size // 2)  # so that their ends make one batch
        chosen = torch.randint(len(self.lengths), (count,), device=self.edges.device)
        starts, ends = self._points(self.learner.model, self.edges[:, chosen].flatten()).chunk(2)
        return self.strength * F.huber_loss((starts - ends).norm(dim=1) / self.unit, self.lengths[chosen] / self.unit)


METHOD = Topology
