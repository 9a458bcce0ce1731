"""Small archives of made-up frames, written as the daemon writes them."""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from hpq_device.records import Frame, Selection
from hpq_device.search import catalog, descriptors, indexes, service
from hpq_device.search.queries import Query
from hpq_device.search.service import SearchService
from hpq_device.store import archive, streams, writer
from hpq_device.store.folder import State
from hpq_device.store.writer import ArchiveWriter, Encoded
from hpq_edge import codes
from hpq_edge.descriptors import pack
from hpq_edge.perceptual_hash import COEFFICIENTS
from hpq_edge.retrieval import unit
from hpq_edge.sketches import sketch

MANIFEST = SimpleNamespace(generation=0, codebooks=8, codewords=8)
PIXELS = np.zeros((8, 8, 3), np.uint8)
ANY_QUERY = Query(0, np.arange(64.0).reshape(8, 8), np.linspace(-1, 1, 128))


def descriptor_of(vector):
    """Of a video's frame, whose spectrum is the vector's first numbers."""
    return pack(vector, vector[:COEFFICIENTS], False)


class Archive:
    """The streams `a` and `b`. `written` has each stream's frames, as pairs of a time and a code, and
    `vectors` has what their descriptors are made from.
    """

    def __init__(self, state, db):
        self.db = db
        self.search = SearchService(SimpleNamespace(state=state, manifest=lambda number: MANIFEST))
        self.written = {"a": [], "b": []}
        self.vectors = {"a": [], "b": []}
        for name in self.written:
            streams.register(db, name, "", None)
        self.writers = {name: ArchiveWriter(db, name, 0) for name in self.written}

    def add(self, stream, time, code, features):
        self.written[stream].append((time, code))
        packed = codes.pack(np.array([code], np.uint8), MANIFEST.codewords).tobytes()
        self.vectors[stream].append(sketch(features))
        encoded = Encoded(packed, features, lambda frame: descriptor_of(sketch(features)))
        self.writers[stream].add([Frame(PIXELS, time, stream, 0)], [encoded])

    def commit(self):
        for each in self.writers.values():
            each.save()
        self.db.commit()

    def page(self, after=0, limit=100_000):
        return archive.page(self.db, lambda number: MANIFEST, after, limit)

    def hits(self, query=ANY_QUERY, k=10_000, **selected):
        return self.search.search(lambda generations: [query], k, Selection(**selected))


@contextlib.contextmanager
def empty_archive():
    with tempfile.TemporaryDirectory() as folder:
        state = State(Path(folder))
        with state.writing(0) as db:
            yield Archive(state, db)


@contextlib.contextmanager
def filled_archive(seed, frames, change=0.5, drift=0.1, codewords=8):
    """Both streams, interleaved, at ten frames a second. `change` is the chance that a frame has another code."""
    rng = np.random.default_rng(seed)
    with empty_archive() as made:
        features = unit(rng.normal(size=32))
        for _ in range(frames):
            stream = rng.choice(["a", "b"]).item()
            written = made.written[stream]
            repeats = written and rng.random() > change
            code = written[-1][1] if repeats else [*rng.integers(codewords, size=7).tolist(), int(rng.integers(3))]
            features = unit(features + drift * unit(rng.normal(size=32)))
            made.add(stream, (len(written) + 1) / 10, code, features)
        made.commit()
        yield made


@contextlib.contextmanager
def everything_small(memory=10**6):
    """So that a few hundred frames make many blocks, segments and cells."""
    sizes = {"SEGMENT_ROWS": 12, "TAIL_ROWS": 2, "INDEX_MEMORY_BYTES": memory, "DESCRIPTOR_MEMORY_BYTES": 6 * memory}
    with (
        mock.patch.object(writer, "MAX_RUNS", 8),
        mock.patch.multiple(catalog, **sizes),
        mock.patch.object(descriptors, "ROWS_AT_ONCE", 3),
        mock.patch.object(indexes, "FIRST_CODES", 4),
        mock.patch.object(service, "FEW_ROWS", 2),
    ):
        yield


def frames_in(spans):
    """Each frame of these runs or moments, as its stream and number."""
    return sorted((span.stream, frame) for span in spans for frame in range(span.frame, span.last_frame + 1))


def frame_by_frame(runs):
    """A mapping from each frame's stream and number to its time and code."""
    return {
        (run.stream, run.frame + place): (round(time, 3), run.code)
        for run in runs
        for place, time in enumerate(np.linspace(run.time, run.last_time, run.last_frame - run.frame + 1).tolist())
    }
