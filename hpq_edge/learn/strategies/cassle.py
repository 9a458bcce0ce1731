"""CaSSLe (Fini et al., 2022): the new projection must predict the old one, under the objective's own loss."""

from torch import Tensor, nn

from hpq_edge.learn.model import Embedding
from hpq_edge.learn.objectives.base import mlp
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

PREDICTOR_HIDDEN = 2048


class CaSSLe(Strategy):
    def prepare(self) -> None:
        probe = self.lesson.views.clean(self.lesson.pool[:2])
        width = self.lesson.embed(self.lesson.model, probe).projection.shape[1]
        self.predictor = mlp(width, PREDICTOR_HIDDEN, width).to(probe.device)

    def parameters(self) -> list[nn.Parameter]:
        return list(self.predictor.parameters())

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if self.previous is None:
            return None
        loss = self.previous.head.objective.loss  # the frozen one, for SwAV's prototypes
        old_a, old_b = self.lesson.embed_both(self.previous, batch)
        from_a = loss(self.predictor(a.projection), old_a.projection)
        return self.strength * (from_a + loss(self.predictor(b.projection), old_b.projection)) / 2


METHOD = CaSSLe
