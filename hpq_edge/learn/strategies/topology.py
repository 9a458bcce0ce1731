"""Topology preservation (after TPCIL, Tao et al., 2020): the replay images' neighbour graph keeps its edge lengths."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.model import Embedding, Model
from hpq_edge.learn.positives import nearest
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

NEIGHBOURS = 7


class Topology(Strategy):
    weight = 10.0

    def prepare(self) -> None:
        replay = self.lesson.replay
        self.edges: Tensor | None = None
        if (previous := self.previous) is None or len(replay) < 2:
            return
        points = in_batches(lambda samples: self._points(previous, samples), replay, 64)
        ends = nearest(points, min(NEIGHBOURS, len(replay) - 1))
        self.edges = torch.stack([replay[:, None].expand_as(ends), replay[ends]]).flatten(1)
        self.lengths = (points[:, None] - points[ends]).norm(dim=-1).flatten()
        # Changes count against the spread of the lengths, so that one weight serves every model.
        self.unit = self.lengths.std().clamp_min(0.01)

    def _points(self, model: Model, samples: Tensor) -> Tensor:
        return F.normalize(self.lesson.embed(model, self.lesson.views.clean(samples)).learned, dim=1)

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if self.edges is None:
            return None
        chosen = torch.randint(len(self.lengths), (max(2, self.lesson.batch_size // 2),), device=self.edges.device)
        starts, ends = self._points(self.lesson.model, self.edges[:, chosen].flatten()).chunk(2)
        return self.strength * F.huber_loss((starts - ends).norm(dim=1) / self.unit, self.lengths[chosen] / self.unit)


METHOD = Topology
