import numpy as np

from hpq_device.analysis.observation import Observation
from hpq_device.daemon.pool import Pool
from hpq_device.records import Frame
from hpq_device.store import samples
from hpq_device.store.database import connect

PIXELS = np.zeros((8, 8, 3), np.uint8)


def offer(pool, scene, cells):
    pool.offer(scene, [Observation(Frame(PIXELS, time, "", 0), 0, None, each, True) for time, each in enumerate(cells)])


def random_cells(rng, count):
    return 255 * rng.random((count, 32, 32, 3), np.float32)


def test_near_duplicates_are_refused_even_after_a_restart():
    db, cells = connect(None, write=True), random_cells(np.random.default_rng(0), 20)
    offer(Pool(db, 100), 1, np.repeat(cells, 3, axis=0))
    offer(Pool(db, 100), 1, 1.1 * cells + 3)
    assert samples.pool_by_scene(db) == {1: 20}


def test_a_full_pool_is_shared_among_scenes_and_spans_each():
    db, rng = connect(None, write=True), np.random.default_rng(0)
    pool = Pool(db, 60)
    offer(pool, 1, random_cells(rng, 600))
    offer(pool, 2, random_cells(rng, 600))
    assert samples.pool_by_scene(db) == {1: 30, 2: 30}
    assert 200 < np.mean([sample.time for sample in samples.read(db, pool=True)]) < 400
