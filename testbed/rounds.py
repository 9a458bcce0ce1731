"""Small rounds, run in this process."""

from hpq_edge.images import to_jpeg
from hpq_edge.job import Job, RoundFolder, Sample
from hpq_edge.settings import Settings
from testbed.media import pictures

QUICK = {"size": 64, "head_steps": 60, "teacher": "none", "precision": "fp32", "scope": "head"}


def samples(count, scene=0, **fields):
    return [Sample(image=to_jpeg(pixels), scene=scene, **fields) for pixels in pictures(count, scene)]


def run_round(path, parent, material, **chosen):
    """Returns the outcome and the candidate's folder."""
    from hpq_export.jobs import run_job

    folder = RoundFolder(path)
    settings = Settings(QUICK, **chosen)
    folder.write_job(Job(model=settings.model(), training=settings.training, parent=str(parent)), material)
    return run_job(folder, lambda *_: None), folder.candidate
