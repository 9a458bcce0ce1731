"""CaSSLe (Fini et al., 2022): the new projection must predict the old one, under the objective's own loss."""

from torch import Tensor, nn

from hpq_edge.learn.model import Embedding
from hpq_edge.learn.objectives.base import mlp
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import Batch

PREDICTOR_HIDDEN = 2048  # the width of the predictor's hidden layer


class CaSSLe(Strategy):
    """Trains a predictor from the new projections to the previous model's, and adds its loss."""

    def prepare(self) -> None:
        probe = self.learner.views.clean(self.learner.pool[:2])
        width = self.learner.embed(self.learner.model, probe).projection.shape[1]
        self.predictor = mlp(width, PREDICTOR_HIDDEN, width).to(probe.device)

    def parameters(self) -> list[nn.Parameter]:
        return list(self.predictor.parameters())

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if self.previous is None:
            return None
        loss = self.previous.head.objective.loss  # the frozen one, for SwAV's prototypes
        old_a, old_b = self.learner.embed_both(self.previous, batch)
        from_a = loss(self.predictor(a.projection), old_a.projection)
        from_b = loss(self.predictor(b.projection), old_b.projection)
        return self.strength * (from_a + from_b) / 2


METHOD = CaSSLe
