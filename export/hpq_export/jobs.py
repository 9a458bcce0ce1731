"""Does what a round's folder asks for: a round, generation 0, or a change of precision."""

import shutil
from pathlib import Path

import numpy as np
import torch

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import Outcome, Progress, RoundFolder
from hpq_edge.learn.model import Model
from hpq_edge.learn.round import run_round
from hpq_edge.system import keep_freed_memory
from hpq_export.shipping import ship


def run_job(folder: RoundFolder, progress: Progress) -> Outcome:
    job = folder.job()
    keep_freed_memory()
    if job.kind == "round":
        return run_round(folder, ship, progress)
    torch.manual_seed(0)
    progress("loading the backbone", 0)
    if job.parent is None:
        model, precision = Model(job.model), "fp32"
        model.head.make_linear()
        images = np.random.default_rng(0).integers(256, size=(2, job.model.size, job.model.size, 3), dtype=np.uint8)
    else:
        if not bundle.has_weights(Path(job.parent)):
            raise UserError("That generation was imported without its weights; convert it where it was trained.")
        model, precision = Model.continuing(Path(job.parent), job.model), job.training.precision
        images = np.stack([read_image(sample.image, job.model.size).pixels for sample in folder.samples()])
    progress("exporting", 0.5)
    ship(model, images, precision, None).write_generation(model, images[:16], folder.candidate)
    if job.parent and (memory := Path(job.parent, bundle.MEMORY)).exists():
        shutil.copy(memory, folder.candidate)
    folder.write_outcome(Outcome(accepted=True, reason=f"converted to {precision}" if job.parent else "pretrained"))
    return folder.outcome()
