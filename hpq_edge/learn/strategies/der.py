"""Dark experience replay (Buzzega et al., 2020): replay images keep the outputs that they had when first stored."""

import torch
from torch import Tensor

from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.model import Embedding
from hpq_edge.learn.strategies.base import Memory, Strategy, remembered_rows
from hpq_edge.learn.views import Batch, draw


class DarkExperienceReplay(Strategy):
    weight = 10.0

    def prepare(self) -> None:
        self.rows = remembered_rows(self.memory, self.lesson.keys)
        self.known = self.lesson.replay[self.rows[self.lesson.replay] >= 0]

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.lesson.embed(self.lesson.model, inputs).learned

    def penalty(self, batch: Batch, a: Embedding, b: Embedding) -> Tensor | None:
        if len(self.known) < 2:
            return None
        samples = draw(self.known, self.lesson.batch_size)
        stored = self.memory["outputs"][self.rows[samples]]
        errors = self._outputs(self.lesson.views.random(samples)) - stored
        return self.strength * errors.square().mean() / stored.square().mean()

    def remember(self, kept: Tensor) -> Memory:
        if not len(kept):
            return {}
        outputs = in_batches(lambda samples: self._outputs(self.lesson.views.clean(samples)), kept, 64)
        if self.memory:
            rows = self.rows[kept]
            outputs = torch.where(rows[:, None] >= 0, self.memory["outputs"][rows], outputs)
        return {"keys": self.lesson.keys[kept], "outputs": outputs}


METHOD = DarkExperienceReplay
