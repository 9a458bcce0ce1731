"""The teacher: an optional larger, frozen model whose features guide a round. It costs nothing at inference."""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.errors import UserError
from hpq_edge.learn.augment import as_input
from hpq_edge.learn.backbone import Backbone
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.hardware import has_bfloat16, in_batches
from hpq_edge.learn.material import Material
from hpq_edge.learn.memories import Memory, remembered_rows
from hpq_edge.settings import TrainingSettings

DEFAULT = "vit_small_patch14_dinov2.lvd142m"  # what the setting `auto` means
SIZE = 112  # of the teacher's input: a whole number of 14- and of 16-pixel patches
TIME_SHARE = 0.3  # of the time that is left, after which the rest of the pool is dropped
IMAGES_AT_ONCE = 32  # bounds the teacher's memory, and the time between two looks at the clock
log = logging.getLogger(__name__)


def load_teacher(settings: TrainingSettings, device: torch.device) -> Backbone | None:
    """Return the chosen teacher, or None if it is the default one and its weights cannot be had."""
    name = DEFAULT if settings.teacher == "auto" else settings.teacher
    try:
        return Backbone(name, settings.teacher_weights, SIZE).to(device)
    except UserError:
        if settings.teacher != "auto" or settings.teacher_weights != "pretrained":
            raise
        log.warning("The weights of the teacher %s cannot be had, so this round trains without one.", DEFAULT)
        return None


def extract_teacher_features(teacher: Backbone, material: Material, memory: Memory, budget: Budget) -> Tensor:
    """Return the teacher's features for the first samples, as many as its share of the time allows.

    The teacher runs only on the images that `memory` lacks.
    """
    device = material.keys.device
    images = torch.from_numpy(material.images)

    def run_teacher(indices: Tensor) -> Tensor:
        inputs = F.interpolate(as_input(images[indices].to(device)), SIZE, mode="bilinear", antialias=True)
        return teacher(inputs).float()

    rows = remembered_rows(memory, material.keys)
    # The rows of the images that are not remembered are overwritten below.
    features = memory["features"][rows].float() if memory else torch.empty(len(rows), teacher.width, device=device)
    count = 0
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
        for chunk in budget.chunks("asking the teacher", len(images), IMAGES_AT_ONCE, TIME_SHARE, material.min_count):
            missing = chunk.start + (rows[chunk] < 0).nonzero()[:, 0].cpu()
            if len(missing):
                features[missing] = in_batches(run_teacher, missing, len(missing))
            count = chunk.stop
    return features[:count]


def teacher_memory(keys: Tensor, features: Tensor) -> Memory:
    """Return a memory that spares the teacher these images in later rounds."""
    return {"keys": keys, "features": features.half()}
