"""Turns a picture or a stored moment into a query for each generation."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.models.projections import Projector
from hpq_device.store import thumbnails
from hpq_device.store.archive import Place
from hpq_device.store.entries import Entry
from hpq_edge import codes, descriptors, perceptual_hash
from hpq_edge.errors import UserError
from hpq_edge.images import read_image


class Query(NamedTuple):
    """What one generation's entries are compared with."""

    generation: int
    table: np.ndarray  # [M, K], for the codes
    vector: np.ndarray  # for the descriptors
    spectrum: np.ndarray | None = None  # for their hashes
    streams: Collection[str] | None = None  # it is only for these, since it is cut to their region


def of_picture(
    models: Models, pixels: np.ndarray, generations: Iterable[int], streams: Collection[str] | None = None
) -> list[Query]:
    """A generation that cannot be run is asked with an estimate from the live one."""
    projector, queries = Projector(models, [pixels]), []
    for generation in sorted(generations, reverse=True):
        try:
            try:
                projection = projector.project(generation)
            except UserError:  # it may have been retired this very moment, and be in a newer bridge
                projector = Projector(models, [pixels])
                projection = projector.project(generation)
            queries.append(Query(generation, projection.tables[0], projection.vectors[0]))
        except UserError as error:
            models.warn_once(str(error))
            live = models.live_manifest().generation
            queries += _translated(models, live, projector.project(live).vectors[0], [generation])
    spectrum = perceptual_hash.spectrum(pixels)
    return [query._replace(spectrum=spectrum, streams=streams) for query in queries]


def of_stored(models: Models, place: Place, entry: Entry, generations: Collection[int]) -> list[Query]:
    """Its entry asks the entry's own generation. The others are asked with its thumbnail, or else with an estimate."""
    manifest, codebooks = models.manifest(entry.generation), models.codebooks(entry.generation)
    code = codes.unpack(np.frombuffer(entry.packed_code, np.uint8)[None], manifest.codebooks, manifest.codewords)[0]
    table = codes.table_of_code(code.tolist(), codebooks.codewords, codebooks.curvatures)
    vector = descriptors.vector_of(entry.descriptor)
    others = set(generations) - {entry.generation}
    if thumbnail := thumbnails.get(models.state.db, place.moment_id):
        queries = of_picture(models, read_image(thumbnail, manifest.size[0]).pixels, others)
    else:
        queries = _translated(models, entry.generation, vector, others)
    spectrum = descriptors.spectrum_of(entry.descriptor)
    return [query._replace(spectrum=spectrum) for query in (Query(entry.generation, table, vector), *queries)]


def _translated(models: Models, source: int, vector: np.ndarray, generations: Iterable[int]) -> list[Query]:
    """Carries a vector to other generations by way of its sketch. Under a table of zeros, all their codes tie."""
    queries = []
    for generation in generations:
        try:
            manifest = models.manifest(generation)
            estimate = models.sketch_maps(generation).from_sketch(models.sketch_maps(source).to_sketch(vector))
        except UserError as error:
            models.warn_once(str(error))
            continue
        queries.append(Query(generation, np.zeros((manifest.codebooks, manifest.codewords)), estimate))
    return queries
