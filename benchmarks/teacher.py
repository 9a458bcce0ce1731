"""How much the teacher knows of each set that the backbone does not, which is what a backbone round has to gain.

python benchmarks/teacher.py DATA/cifar10 DATA/eurosat DATA/fashion
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from common import print_table
from hpq_edge.evaluation.tasks import read_dataset
from hpq_edge.learn import teacher
from hpq_edge.learn.augment import as_input
from hpq_edge.learn.backbone import Backbone
from hpq_edge.learn.gate import reference_space
from hpq_edge.learn.positives import nearest
from hpq_edge.settings import Settings

IMAGES = 2000


@torch.no_grad()
def features(name, size, images):
    network = Backbone(name, "pretrained", size)
    batches = (F.interpolate(as_input(batch), size, mode="bilinear", antialias=True) for batch in images.split(50))
    return torch.cat([network(batch) for batch in batches]).numpy()


def measure(folder):
    """The share of each image's nearest neighbours that have its class: by the backbone, the teacher, and both."""
    settings = Settings()
    data = read_dataset(folder, settings.model().size, lambda *_: None).train
    images, labels = torch.from_numpy(data.images[:IMAGES]), data.labels[:IMAGES]
    own = features(settings.model().backbone, settings.model().size, images)
    taught = features(teacher.DEFAULT, teacher.SIZE, images)
    spaces = reference_space(own, None), reference_space(taught, None), reference_space(own, taught)
    found = (nearest(torch.from_numpy(space), settings.training.neighbours).numpy() for space in spaces)
    return folder.name, *(f"{np.mean(labels[neighbours] == labels[:, None]):.1%}" for neighbours in found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    print_table(["set", "backbone", "teacher", "both"], map(measure, parser.parse_args().sets))
