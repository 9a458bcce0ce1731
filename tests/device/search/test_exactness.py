"""Search against a plain scan of everything that was put in."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpq_device.search import ranking
from hpq_device.search.queries import Query
from hpq_device.search.similarity import MATCH_SIMILARITY
from hpq_device.store import budget, scenes
from hpq_edge import codes, descriptors
from hpq_edge.retrieval import unit
from tests.device.store.archives import descriptor_of, everything_small, filled_archive, frames_in


@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 40),
    codewords=st.sampled_from([1, 2, 8]),
    memory=st.sampled_from([300, 10**6]),
)
def test_search_orders_the_nearest_codes_by_similarity_under_every_filter(seed, k, codewords, memory):
    with everything_small(memory), filled_archive(seed, 300, codewords=codewords) as stored:
        first, second = scenes.create(stored.db, "a"), scenes.create(stored.db, "a")
        for frame, scene in ((0, first), (40, second), (90, first)):
            scenes.enter(stored.db, "a", frame, scene)
        stored.commit()
        query = Query(0, np.random.default_rng(seed).random((8, 8), np.float32), np.linspace(-1, 1, 128))

        everything = stored.hits(query)
        assert len(frames_in(everything)) == 300
        table = query.table - query.table.min(1, keepdims=True)
        by_code = {}
        for hit in everything:
            by_code[hit.id] = codes.distances(table, np.array([stored.written[hit.stream][hit.frame][1]]))[0]
            cosine = descriptors.vector_of(descriptor_of(stored.vectors[hit.stream][hit.frame])) @ query.vector
            cosine /= descriptors.vector_of(descriptor_of(query.vector)) @ query.vector
            closeness = 1 - by_code[hit.id] / table.mean(1).sum()
            expected = MATCH_SIMILARITY * ((1 - ranking.CODE_WEIGHT) * cosine + ranking.CODE_WEIGHT * closeness)
            assert 1 - hit.distance == pytest.approx(expected, abs=1e-5)
            assert hit.similarity == pytest.approx(max(expected, 0), abs=1e-4)
        assert everything == sorted(everything, key=lambda hit: hit.distance)

        def check(wanted, **selected):
            with mock.patch.multiple(ranking, MIN_CANDIDATES=0, CANDIDATES_PER_HIT=2):
                hits = stored.hits(query, k, **selected)
            bound = max(sorted(by_code[hit.id] for hit in wanted)[: 2 * k], default=0)
            candidates = [hit for hit in wanted if by_code[hit.id] <= bound + 1e-6]
            assert [hit.id for hit in hits] == [hit.id for hit in candidates[:k]]

        check(everything)
        check([hit for hit in everything if hit.stream == "b"], stream="b")
        check([hit for hit in everything if hit.last_time >= 3 and hit.time < 10], since=3, until=9)
        check([hit for hit in everything if hit.stream == "a" and 40 <= hit.frame < 90], scene=second)


@pytest.mark.parametrize("memory", [300, 10**6])
def test_among_equal_codes_each_moment_is_found_first_by_its_own_vector_and_alone_matches(memory):
    with everything_small(memory), filled_archive(0, 150, drift=2) as stored:
        for moment in stored.hits():
            first, second = stored.hits(Query(0, np.zeros((8, 8)), stored.vectors[moment.stream][moment.frame]), k=2)
            assert (first.id, first.similarity, first.match, second.match) == (moment.id, 1, True, False)


def test_a_small_archive_finds_a_moment_whose_code_is_far_from_the_querys():
    with filled_archive(0, 1500, change=1, drift=2) as stored:
        code, vector = stored.written["a"][100][1], stored.vectors["a"][100]
        table = np.random.default_rng(0).random((8, 8), np.float32)
        table[np.arange(8), code] = 2
        query = Query(0, table, vector)
        assert [(hit.stream, hit.frame) for hit in stored.hits(query, k=1)] == [("a", 100)]
        with mock.patch.object(ranking, "SMALL_ARCHIVE_ROWS", 0):
            assert [(hit.stream, hit.frame) for hit in stored.hits(query, k=1)] != [("a", 100)]


def test_one_service_follows_an_archive_that_grows_and_is_evicted():
    rng = np.random.default_rng(0)
    with everything_small(), filled_archive(0, 100) as stored:
        for step in range(120):
            for _ in range(rng.integers(5)):
                stored.add("a", step, rng.integers(2, size=8).tolist(), unit(rng.normal(size=2)))
            stored.commit()
            budget.evict(stored.db, 3000 if step > 60 else 10**6)
            stored.commit()
            assert frames_in(stored.hits()) == frames_in(stored.page().codes)
        assert stored.page().evicted
