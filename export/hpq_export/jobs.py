"""Does what a round's folder asks for: a round, generation 0, or a change of precision."""

import shutil
from pathlib import Path

import numpy as np
import torch

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import Job, Outcome, Progress, RoundFolder
from hpq_edge.learn.model import Model
from hpq_edge.learn.packaging import PARITY_IMAGES
from hpq_edge.learn.round import run_round
from hpq_edge.system import keep_freed_memory
from hpq_export.shipping import ship


def run_job(folder: RoundFolder, progress: Progress) -> Outcome:
    """Run the folder's job in this process, and write and return its outcome."""
    job = folder.job()
    keep_freed_memory()
    if job.kind == "round":
        return run_round(folder, ship, progress)
    torch.manual_seed(0)
    progress("loading the backbone", 0)
    if job.parent is None:
        _write_first_generation(job, folder, progress)
        reason = "pretrained"
    else:
        _write_converted_generation(job, Path(job.parent), folder, progress)
        reason = f"converted to {job.training.precision}"
    outcome = Outcome(accepted=True, reason=reason)
    folder.write_outcome(outcome)
    return outcome


def _write_first_generation(job: Job, folder: RoundFolder, progress: Progress) -> None:
    """Export the untrained model, in fp32 since there are no images yet to calibrate int8 on."""
    model = Model(job.model)
    model.head.make_linear()
    noise = np.random.default_rng(0).integers(256, size=(2, job.model.size, job.model.size, 3), dtype=np.uint8)
    progress("exporting", 0.5)
    ship(model, noise, "fp32", None).write_generation(model, noise, folder.candidate, describer={})


def _write_converted_generation(job: Job, parent: Path, folder: RoundFolder, progress: Progress) -> None:
    """Export the parent's weights again, in the job's precision."""
    if not bundle.has_weights(parent):
        raise UserError("That generation was imported without its weights; convert it where it was trained.")
    model = Model.continuing(parent, job.model)
    images = np.stack([read_image(sample.image, job.model.size).pixels for sample in folder.samples()])
    progress("exporting", 0.5)
    describer = {name: (parent / name).read_bytes() for name in bundle.DESCRIBER_FILES if (parent / name).exists()}
    shipped = ship(model, images, job.training.precision, None)
    shipped.write_generation(model, images[:PARITY_IMAGES], folder.candidate, describer)
    if (parent / bundle.MEMORY).exists():
        shutil.copy(parent / bundle.MEMORY, folder.candidate)
