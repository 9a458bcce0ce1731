"""The tracker with the real encoder. benchmarks/shifts.py does the same at length, on real video."""

import numpy as np
import pytest

from hpq_device.analysis import shuffled
from hpq_device.analysis.pool import Pool
from hpq_device.analysis.scene import Sighting
from hpq_device.analysis.tracker import SceneTracker
from hpq_device.capture.frame import Frame
from hpq_device.store.database import connect
from hpq_edge.encoder import Encoder
from hpq_edge.looks import cells_of
from hpq_edge.retrieval import unit
from tests.support import pictures

ROAD, TANK = (np.array(pictures(100, scene, size=128), np.float32) for scene in (1, 2))
NOISE = np.random.default_rng(0).normal(0, 4, ROAD.shape)


class Watcher:
    def __init__(self, generation):
        self.db, self.count = connect(None, write=True), 0
        self.tracker = SceneTracker(self.db, "s", Pool(self.db, 4000), Encoder(generation))

    def see(self, *clips):
        images = np.concatenate(clips).clip(0, 255).astype(np.uint8)
        for pixels, features in zip(images, unit(self.tracker.encoder.encode(images).features), strict=True):
            self.tracker.observe(
                Sighting(Frame(pixels, self.count, "", 0), self.count, features, cells_of(pixels), True)
            )
            self.count += 1
        return [tuple(row) for row in self.db.execute("SELECT type, frame, scene FROM events WHERE type != 'novel'")]

    def pool(self):
        self.tracker.settle_all()
        return self.db.execute("SELECT count(*) FROM samples").fetchone()[0]


@pytest.fixture
def watcher(first_state):
    return Watcher(first_state / "generations/0")


def test_a_pause_after_every_frame_hides_no_shift(watcher):
    for image in np.concatenate([ROAD, TANK]):
        changes = watcher.see([image])
        watcher.tracker.offer_unsettled()
    assert changes == [("shift", 100, 2)]


def test_a_flash_exposure_steps_and_dark_noise_are_no_shift_and_noise_is_no_material(watcher):
    assert watcher.see(ROAD, ROAD[:3] * 5, ROAD[:60] * 0.5, ROAD[:60] * 1.5) == []
    before = watcher.pool()
    assert watcher.see(8 + 2 * NOISE) == []
    assert watcher.pool() == before


def test_infrared_nights_are_one_scene_that_returns_with_nothing_new(watcher):
    night = 0.7 * ROAD.mean(3, keepdims=True).repeat(3, 3)
    assert watcher.see(ROAD, night) == [("shift", 100, 2)]
    before = watcher.pool()
    assert watcher.see(ROAD, night)[1:] == [("return", 200, 1), ("return", 300, 2)]
    assert watcher.pool() == before


def test_a_slow_fade_is_noticed_once(watcher):
    share = np.linspace(0, 1, 700, dtype=np.float32).reshape(7, 100, 1, 1, 1)
    events = watcher.see(ROAD, ROAD, *((1 - part) * ROAD + part * TANK for part in share), TANK)
    assert [(kind, scene) for kind, _, scene in events] == [("shift", 2)]


def test_another_backbone_is_no_shift_and_forgets_no_scene(watcher, small_first):
    watcher.see(ROAD, TANK[:70])
    watcher.tracker.use(Encoder(small_first))
    assert watcher.see(TANK[70:], ROAD) == [("shift", 100, 2), ("return", 200, 1)]


def test_a_wall_through_days_of_changing_light_is_too_little_for_a_second_round(watcher):
    wall = 140 + 25 * np.sin(np.arange(128) / 20)[:, None, None] * np.cos(np.arange(128) / 30)[:, None] + [9, 0, -9]
    light = (0.9 + 0.5 * np.sin(np.arange(100) / 5))[:, None, None, None]
    assert watcher.see(*(wall * light + np.roll(NOISE, day, 0) for day in range(3))) == []
    assert 0 < watcher.pool() < 16


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_images_shift_where_their_classes_change(seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(20, 64))

    def drawn(first_class, count):
        return unit(centres[first_class + rng.integers(10, size=count)] + 1.5 * rng.normal(size=(count, 64)))

    landmarks = drawn(0, 160)
    assert shuffled.is_shuffled(landmarks)
    assert shuffled.find_onset(landmarks, drawn(0, 168)) is None
    assert abs(shuffled.find_onset(landmarks, np.vstack([drawn(0, 70), drawn(10, 98)])) - 70) < 8
    assert shuffled.misfit(landmarks, drawn(0, 70)) < 1 < shuffled.misfit(landmarks, drawn(10, 70))
