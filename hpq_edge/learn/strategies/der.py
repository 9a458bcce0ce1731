"""Dark experience replay (Buzzega et al., 2020): replay images keep the outputs that they had when first stored."""

import torch
from torch import Tensor

from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.memories import Memory, remembered_rows
from hpq_edge.learn.model import Embedding
from hpq_edge.learn.strategies.base import SAMPLES_AT_ONCE, Strategy
from hpq_edge.learn.views import Batch, draw


class DarkExperienceReplay(Strategy):
    """Adds the relative squared error between random views of replay images and their remembered outputs."""

    weight = 10.0

    def prepare(self) -> None:
        self.rows = remembered_rows(self.memory, self.learner.keys)
        self.remembered = self.learner.replay[self.rows[self.learner.replay] >= 0]

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.learner.embed(self.learner.model, inputs).learned

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if len(self.remembered) < 2:
            return None
        samples = draw(self.remembered, self.learner.batch_size)
        stored = self.memory["outputs"][self.rows[samples]]
        errors = self._outputs(self.learner.views.random(samples)) - stored
        return self.strength * errors.square().mean() / stored.square().mean()

    def remember(self, kept: Tensor) -> Memory:
        if not len(kept):
            return {}
        outputs = in_batches(lambda samples: self._outputs(self.learner.views.clean(samples)), kept, SAMPLES_AT_ONCE)
        if self.memory:  # an image that was stored before keeps its first output
            rows = self.rows[kept]
            outputs = torch.where(rows[:, None] >= 0, self.memory["outputs"][rows], outputs)
        return {"keys": self.learner.keys[kept], "outputs": outputs}


METHOD = DarkExperienceReplay
