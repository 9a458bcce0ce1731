"""Top-10 search beside faiss's 4-bit fast scan, from a table or a vector to the hits, on one thread."""

import shutil

import faiss
import numpy as np

from common import store_codes
from hpq_device.models.cache import Models
from hpq_device.records import Selection
from hpq_device.search.queries import Query
from hpq_device.search.service import SearchService
from hpq_device.store.folder import State
from hpq_edge import Encoder
from speed.bench import median_ms, row

QUERIES = 200


def realistic(tables, count, rng):
    """Real frames' codes, each as it would come out with a little noise on its table."""
    parts, noise = [], 0.4 * tables.std(2).mean() * rng.standard_normal((20_011, 8, 8), np.float32)
    for start in range(0, count, 20_000):
        parts.append(
            (tables[rng.integers(len(tables), size=20_000)] + noise[start % 11 :][:20_000]).argmin(2).astype(np.uint8)
        )
    return np.concatenate(parts)


def against_faiss(bench):
    faiss.omp_set_num_threads(1)
    rng, clips = np.random.default_rng(0), ("hall", "lab", "cars", "room", "terrace", "highway")
    encoder = Encoder(bench.work / "live")
    tables = encoder.encode(image for clip in clips for image in bench.images(clip, (128, 128), 250)).table
    tables = tables[rng.permutation(len(tables))]
    peer, vectors = faiss.index_factory(48, "PQ6x4fs"), rng.standard_normal((100_000, 48), np.float32)
    peer.train(vectors[:5000])
    for count in (10**6, 10**7):
        for _ in range((count - peer.ntotal) // len(vectors)):  # its scan takes as long whatever the codes
            peer.add(rng.permuted(vectors, axis=0))
        theirs = median_ms(lambda query: peer.search(query[None], 10), vectors[:QUERIES])
        for kind in ("realistic", "random"):
            if not (state := bench.work / f"{kind}{count}").exists():
                stored = realistic(tables[QUERIES:], count, rng) if kind == "realistic" else None
                store_codes(shutil.copytree(bench.trained, state), [1], count, stored)
            service = SearchService(Models(State(state)))

            def search(table, service=service):
                return service.search(
                    lambda _: [Query(1, table, vectors.ravel()[:128], vectors[0, :47])], 10, Selection()
                )

            work = f"top 10 of {count // 10**6} million {kind} codes, ranked and described, against faiss"
            yield row(work, median_ms(search, tables[:40]), theirs, "ms")
