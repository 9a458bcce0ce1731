"""The shift detector with the real encoder. benchmarks/shifts.py does the same at length, on real video."""

import numpy as np
import pytest

from hpq_device.analysis.observation import Observation
from hpq_device.analysis.shifts import shuffled
from hpq_device.daemon.pool import Pool
from hpq_device.daemon.scene_recorder import SceneRecorder
from hpq_device.records import Frame
from hpq_device.store import events, samples
from hpq_device.store.database import connect
from hpq_edge.appearance import cells_of
from hpq_edge.encoder import Encoder
from hpq_edge.retrieval import unit
from testbed.media import pictures

ROAD, TANK = (np.array(pictures(100, scene, size=128), np.float32) for scene in (1, 2))
NOISE = np.random.default_rng(0).normal(0, 4, ROAD.shape)


class Stream:
    """One stream's scenes, in a database in memory."""

    def __init__(self, generation):
        self.db = connect(None, write=True)
        self.encoder = Encoder(generation)
        self.recorder = SceneRecorder(self.db, "s", Pool(self.db, 4000), self.encoder)
        self.count = 0

    def see(self, *clips):
        """Returns every shift and return so far."""
        images = np.concatenate(clips).clip(0, 255).astype(np.uint8)
        for pixels, features in zip(images, unit(self.encoder.encode(images).features), strict=True):
            frame = Frame(pixels, self.count, "", 0)
            self.recorder.observe(Observation(frame, self.count, features, cells_of(pixels), moved=True))
            self.count += 1
        return [(event.type, event.frame, event.scene) for event in events.after(self.db) if event.type != "novel"]

    def pool(self):
        self.recorder.settle_all()
        return samples.counts(self.db)["pool"]


@pytest.fixture
def stream(first_state):
    return Stream(first_state / "generations/0")


def test_a_pause_after_every_frame_hides_no_shift(stream):
    for image in np.concatenate([ROAD, TANK]):
        changes = stream.see([image])
        stream.recorder.offer_unsettled()
    assert changes == [("shift", 100, 2)]


def test_a_flash_exposure_steps_and_dark_noise_are_no_shift_and_noise_is_no_material(stream):
    assert stream.see(ROAD, ROAD[:3] * 5, ROAD[:60] * 0.5, ROAD[:60] * 1.5) == []
    before = stream.pool()
    assert stream.see(8 + 2 * NOISE) == []
    assert stream.pool() == before


def test_infrared_nights_are_one_scene_that_returns_with_nothing_new(stream):
    night = 0.7 * ROAD.mean(3, keepdims=True).repeat(3, 3)
    assert stream.see(ROAD, night) == [("shift", 100, 2)]
    before = stream.pool()
    assert stream.see(ROAD, night)[1:] == [("return", 200, 1), ("return", 300, 2)]
    assert stream.pool() == before


def test_a_slow_fade_is_noticed_once(stream):
    share = np.linspace(0, 1, 700, dtype=np.float32).reshape(7, 100, 1, 1, 1)
    changes = stream.see(ROAD, ROAD, *((1 - part) * ROAD + part * TANK for part in share), TANK)
    assert [(kind, scene) for kind, _, scene in changes] == [("shift", 2)]


def test_another_backbone_is_no_shift_and_forgets_no_scene(stream, small_first):
    stream.see(ROAD, TANK[:70])
    stream.encoder = Encoder(small_first)
    stream.recorder.use(stream.encoder)
    assert stream.see(TANK[70:], ROAD) == [("shift", 100, 2), ("return", 200, 1)]


def test_a_wall_through_days_of_changing_light_is_too_little_for_a_second_round(stream):
    wall = 140 + 25 * np.sin(np.arange(128) / 20)[:, None, None] * np.cos(np.arange(128) / 30)[:, None] + [9, 0, -9]
    light = (0.9 + 0.5 * np.sin(np.arange(100) / 5))[:, None, None, None]
    assert stream.see(*(wall * light + np.roll(NOISE, day, 0) for day in range(3))) == []
    assert 0 < stream.pool() < 16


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
