"""Turns a picture or a stored moment into a query for each generation."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.models.projections import Projector
from hpq_device.store import thumbnails
from hpq_device.store.archive import Place
from hpq_edge import codes, sketches
from hpq_edge.errors import UserError
from hpq_edge.images import read_image


class Query(NamedTuple):
    """What one generation's codes are compared with."""

    generation: int
    table: np.ndarray  # [M, K]
    sketch: np.ndarray  # compared with the moments' signatures
    is_estimate: bool = False  # the table is not the generation's own, so signatures share in the order
    streams: Collection[str] | None = None  # it is only for these, since it is cut to their region


def of_picture(
    models: Models, pixels: np.ndarray, generations: Iterable[int], streams: Collection[str] | None = None
) -> list[Query]:
    """A generation that cannot be run is searched by signatures alone."""
    projector, queries = Projector(models, [pixels]), []
    for generation in sorted(generations, reverse=True):
        try:
            try:
                projection = projector.project(generation)
            except UserError:  # it may have been retired this very moment, and be in a newer bridge
                projector = Projector(models, [pixels])
                projection = projector.project(generation)
            is_estimate = projector.is_bridged(generation)
            queries.append(Query(generation, projection.tables[0], projection.sketches[0], is_estimate))
        except UserError as error:
            models.warn_once(str(error))
            live_sketch = projector.project(models.live_manifest().generation).sketches[0]
            queries += _by_sketch(models, [generation], live_sketch)
    return [query._replace(streams=streams) for query in queries]


def of_stored(models: Models, place: Place, generations: Collection[int]) -> list[Query]:
    """Its own generation is asked with its code, and the others with its thumbnail, or else its signature."""
    block, moment = place.block, place.moment
    manifest = models.manifest(block.generation)
    codebooks = models.codebooks(block.generation)
    table = codes.table_of_code(block.codes(manifest)[place.run].tolist(), codebooks.codewords, codebooks.curvatures)
    sketch = sketches.signs(block.signatures[moment, None])[0]
    others = set(generations) - {block.generation}
    if thumbnail := thumbnails.get(models.state.db, place.moment_id):
        queries = of_picture(models, read_image(thumbnail, manifest.size[0]).pixels, others)
    else:
        queries = _by_sketch(models, others, sketch)
    return [Query(block.generation, table, sketch), *queries]


def _by_sketch(models: Models, generations: Iterable[int], sketch: np.ndarray) -> list[Query]:
    """Under a table of zeros all codes tie, and signatures mean about the same in every generation."""
    queries = []
    for generation in generations:
        try:
            manifest = models.manifest(generation)
        except UserError as error:  # without it, not even the codes' size is known
            models.warn_once(str(error))
            continue
        queries.append(Query(generation, np.zeros((manifest.codebooks, manifest.codewords)), sketch, is_estimate=True))
    return queries
