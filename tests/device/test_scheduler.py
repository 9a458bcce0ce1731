"""When rounds start, on a simulated clock and with the training itself left out."""

from types import SimpleNamespace

import pytest

from hpq_device.jobs import scheduler
from hpq_device.models.cache import Models
from hpq_device.store.folder import State
from hpq_edge.settings import Settings

HOUR = 3600


@pytest.fixture
def rounds_in(tmp_path, monkeypatch):
    clock, starts = SimpleNamespace(now=0.0), []

    def store(state, db):
        db.execute("DELETE FROM samples WHERE role = 'seen'")
        db.execute("UPDATE samples SET role = 'seen'")

    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(scheduler.jobs, "store", store)
    monkeypatch.setattr(scheduler.RoundScheduler, "_run", lambda self: starts.append(clock.now))
    with (state := State(tmp_path)).writing(0) as db:
        rounds = scheduler.RoundScheduler(Models(state), db, Settings(round_samples=20))

        def watch(seconds, scene, samples, step=30):
            """How many rounds start while that many samples of a scene arrive at each step."""
            before, end = len(starts), clock.now + seconds
            while clock.now < end:
                db.executemany("INSERT INTO samples (scene, role) VALUES (?, 'pool')", [(scene,)] * samples)
                while rounds.step(last_call=False):
                    pass
                clock.now += step
            return len(starts) - before

        yield watch
        rounds.cancel()


def test_a_quiet_scene_gets_one_round(rounds_in):
    assert rounds_in(30, scene=1, samples=16) == 0
    assert rounds_in(HOUR, scene=1, samples=0) == 1


def test_a_busy_scene_gets_ever_fewer_rounds_and_a_new_one_does_not_wait(rounds_in):
    assert 3 < rounds_in(24 * HOUR, scene=1, samples=20, step=600) < 12
    assert rounds_in(24 * HOUR, scene=1, samples=20, step=600) <= 1
    assert rounds_in(30, scene=2, samples=20) == 1
