"""Checks a written bundle against the torch model that it came from."""

import copy
from pathlib import Path

import numpy as np
import torch

from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.learn.augment import as_input
from hpq_edge.learn.model import Model
from hpq_edge.retrieval import unit

# int8 differs by design: `shipping` tests its retrieval, and heads are fitted to its own features.
MIN_FEATURE_COSINE = {"fp32": 0.9999, "fp16": 0.99, "int8": 0.5}
TABLE_TOLERANCE = 1e-3  # the largest error in a table, as a share of its largest entry


@torch.no_grad()
def check_parity(model: Model, folder: Path, images: np.ndarray) -> None:
    """Raise a `UserError` unless the folder's encoder gives the model's features and tables for these images."""
    encoder = Encoder(folder)
    exported = encoder.encode(images)
    model = copy.deepcopy(model).cpu().eval()
    features = model.backbone(as_input(torch.from_numpy(images))).numpy()
    cosine = (unit(features) * unit(exported.features)).sum(1).mean()
    table = model.head.table(torch.from_numpy(exported.features)).numpy()
    error = np.abs(table - exported.table).max() / np.abs(table).max()
    if not (cosine >= MIN_FEATURE_COSINE[encoder.manifest.precision] and error <= TABLE_TOLERANCE):
        raise UserError(
            f"The ONNX file disagrees with torch (feature cosine {cosine:.4f}, table error {error:.2g}); "
            "use the precision fp32, or another backbone."
        )
