import numpy as np

from hpq_device.analysis.pool import Pool
from hpq_device.capture.frame import Frame
from hpq_device.store.database import connect


def offer(pool, scene, cells):
    pool.offer(scene, [Frame(np.zeros((8, 8, 3), np.uint8), time, "", 0) for time in range(len(cells))], cells)


def random_cells(rng, count):
    return 255 * rng.random((count, 32, 32, 3), np.float32)


def held(db):
    return dict(db.execute("SELECT scene, count(*) FROM samples GROUP BY scene"))


def test_repeats_are_refused_even_after_a_restart():
    db, cells = connect(None, write=True), random_cells(np.random.default_rng(0), 20)
    offer(Pool(db, 100), 1, np.repeat(cells, 3, axis=0))
    offer(Pool(db, 100), 1, 1.1 * cells + 3)
    assert held(db) == {1: 20}


def test_a_full_pool_is_shared_among_scenes_and_spans_each():
    db, rng = connect(None, write=True), np.random.default_rng(0)
    pool = Pool(db, 60)
    offer(pool, 1, random_cells(rng, 600))
    offer(pool, 2, random_cells(rng, 600))
    assert held(db) == {1: 30, 2: 30}
    assert 200 < db.execute("SELECT avg(video_time) FROM samples").fetchone()[0] < 400
