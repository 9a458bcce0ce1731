"""Shows what each codeword stands for, by the training images that are nearest to it."""

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.models.projections import Projector
from hpq_device.records import Exemplar
from hpq_device.store import samples
from hpq_edge.images import read_image

TYPICAL_IMAGES = 3  # for each codeword
IMAGES_AT_ONCE = 50


def exemplars(models: Models, generation: int, sample_ids: tuple[int, ...]) -> list[list[Exemplar]]:
    """An exemplar for each codeword of each codebook, among those samples."""
    manifest = models.manifest(generation)
    images = samples.images(models.state.db, sample_ids)
    if not images:
        return [[Exemplar(0, [])] * manifest.codewords] * manifest.codebooks
    ids, files, parts = np.array(list(images)), list(images.values()), []
    for start in range(0, len(files), IMAGES_AT_ONCE):
        pixels = [read_image(file, manifest.size[0]).pixels for file in files[start : start + IMAGES_AT_ONCE]]
        parts.append(Projector(models, pixels).project(generation).tables)
    tables = np.concatenate(parts)

    def exemplar(codebook: int, codeword: int) -> Exemplar:
        members = np.flatnonzero(tables[:, codebook].argmin(1) == codeword)
        typical = members[tables[members, codebook, codeword].argsort()[:TYPICAL_IMAGES]]
        return Exemplar(len(members) / len(ids), ids[typical].tolist())

    return [[exemplar(book, word) for word in range(manifest.codewords)] for book in range(manifest.codebooks)]
