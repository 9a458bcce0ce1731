"""Search against a plain scan of everything that was put in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpq_device.search.calibration import calibrated
from hpq_device.search.queries import Query
from hpq_device.store import archive, budget, scenes
from hpq_edge import codes, sketches
from hpq_edge.retrieval import unit
from tests.device.store.archives import everything_small, filled_archive, frames_in


@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 40),
    codewords=st.sampled_from([1, 2, 8]),
    memory=st.sampled_from([300, 10**6]),
)
def test_search_is_exact_and_so_are_its_filters(seed, k, codewords, memory):
    with everything_small(memory), filled_archive(seed, 300, codewords=codewords) as stored:
        first, second = scenes.create(stored.db, "a"), scenes.create(stored.db, "a")
        for frame, scene in ((0, first), (40, second), (90, first)):
            scenes.enter(stored.db, "a", frame, scene)
        stored.commit()
        query = Query(0, np.random.default_rng(seed).random((8, 8), np.float32), np.linspace(-1, 1, 128))

        everything = stored.hits(query)
        assert len(frames_in(everything)) == 300
        for hit in everything:
            its_codes = np.array([code for _, code in stored.written[hit.stream][hit.frame : hit.last_frame + 1]])
            assert hit.distance == pytest.approx(codes.distances(query.table, its_codes).min(), rel=1e-5)
        assert stored.hits(query, k) == sorted(everything, key=lambda hit: hit.distance)[:k]
        assert stored.hits(query, k, stream="b") == [hit for hit in everything if hit.stream == "b"][:k]
        overlapping = [hit for hit in everything if hit.last_time >= 3 and hit.time < 10]
        assert stored.hits(query, k, since=3, until=9) == overlapping[:k]
        in_scene = [hit for hit in everything if hit.stream == "a" and 40 <= hit.frame < 90]
        assert stored.hits(query, k, scene=second) == in_scene[:k]


@pytest.mark.parametrize("memory", [300, 10**6])
def test_among_equal_codes_each_moment_is_found_first_by_its_own_signature(memory):
    with everything_small(memory), filled_archive(0, 150, drift=2) as stored:
        for moment in stored.hits():
            place = archive.find(stored.db, moment.id)
            sketch = sketches.signs(place.block.signatures[place.moment, None])[0]
            assert stored.hits(Query(0, np.zeros((8, 8)), sketch), k=1)[0].id == moment.id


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


def test_calibration_keeps_each_order_and_lets_the_very_picture_lead():
    rng = np.random.default_rng(0)
    by_code = np.sort(rng.random((3, 40))) * [[1], [0.01], [1]]  # the second head finds everything near
    by_signature = rng.normal([[0.4], [0.9], [0.8]], 0.05, (3, 40))
    by_signature[2, 0] = 0.01
    together = calibrated(by_code.ravel(), by_signature.ravel(), np.array([40, 40, 40])).reshape(3, 40)
    assert (np.diff(together) >= 0).all()
    assert together[2, 0] == together.min()
    assert together[0].max() < together[1].min()
