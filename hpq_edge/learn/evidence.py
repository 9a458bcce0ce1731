"""What a round leaves beside its candidate, so that another machine can repeat the gate. It needs no torch."""

from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from hpq_edge.learn.gate import Anchor


class Evidence(NamedTuple):
    """The samples on which a candidate was judged."""

    job_indices: np.ndarray  # of the samples that the round used, in its order
    queries: np.ndarray  # indices into those
    teacher_features: np.ndarray | None
    anchor: Anchor | None

    def to_bytes(self) -> bytes:
        arrays = {"order": self.job_indices, "queries": self.queries}
        if self.teacher_features is not None:
            arrays["taught"] = self.teacher_features
        if self.anchor is not None:
            arrays["anchor_samples"], arrays["anchor_features"] = self.anchor
        return save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Evidence":
        arrays = load(content)
        anchor = Anchor(arrays["anchor_samples"], arrays["anchor_features"]) if "anchor_samples" in arrays else None
        return cls(arrays["order"], arrays["queries"], arrays.get("taught"), anchor)
