import numpy as np

from hpq_device.scenes.pool import Pool
from hpq_device.state.database import connect
from hpq_device.streams.frame import Frame


def offer(pool, scene, features):
    pool.offer(scene, [Frame(np.zeros((8, 8, 3), np.uint8), time, "", 0) for time in range(len(features))], features)


def held(db):
    return dict(db.execute("SELECT scene, count(*) FROM samples GROUP BY scene"))


def test_repeats_are_refused_even_after_a_restart():
    db, features = connect(None, write=True), np.random.default_rng(0).normal(size=(20, 64))
    offer(Pool(db, 100), 1, np.repeat(features, 3, axis=0))
    offer(Pool(db, 100), 1, features + 0.01)
    assert held(db) == {1: 20}


def test_a_full_pool_is_shared_among_scenes_and_spans_each():
    db, rng = connect(None, write=True), np.random.default_rng(0)
    pool = Pool(db, 60)
    offer(pool, 1, rng.normal(size=(600, 64)))
    offer(pool, 2, rng.normal(size=(600, 64)))
    assert held(db) == {1: 30, 2: 30}
    assert 200 < db.execute("SELECT avg(video_time) FROM samples").fetchone()[0] < 400
