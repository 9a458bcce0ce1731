"""Connects one stream's shift and novelty detectors to the state folder."""

from collections.abc import Sequence

import numpy as np

from hpq_device.analysis.novelty import MEMORY_SIZE, NoveltyDetector
from hpq_device.analysis.observation import Observation
from hpq_device.analysis.shifts.detector import Entered, Finding, Settled, ShiftDetector
from hpq_device.analysis.shifts.scene import Descriptors, Scene
from hpq_device.daemon.pool import Pool
from hpq_device.records import Selection
from hpq_device.store import events, samples, scenes
from hpq_device.store.database import Connection
from hpq_edge.appearance import cells_of
from hpq_edge.encoder import Encoder
from hpq_edge.images import read_image, to_jpeg
from hpq_edge.retrieval import unit

KNOWN_SCENES = 64  # of a stream, that can be returned to
NOVELTY_PICTURES = MEMORY_SIZE // 3  # stored samples with which a scene's novelty detector starts


class SceneRecorder:
    """Stores what the detectors find: scenes, landmarks, events, and settled frames for the pool."""

    def __init__(self, db: Connection, stream: str, pool: Pool | None, encoder: Encoder) -> None:
        """With no pool it stores no picture at all, and its landmarks last until a restart."""
        self._db = db
        self._stream = stream
        self._pool = pool
        self._encoder = encoder
        self._loaded: dict[int, Scene] = {}
        self._novelty: NoveltyDetector | None = None  # of the present scene
        self.present = self._last_visited()
        self._detector = ShiftDetector(self._present_scene(), self._known_scenes)

    def observe(self, observation: Observation) -> None:
        self._record(self._detector.observe(observation))

    def settle_all(self) -> None:
        self._record(self._detector.settle_all())

    def offer_unsettled(self) -> None:
        """Offers the waiting frames as the present scene's. They go on waiting, or a slow stream could never shift."""
        if self._pool and self.present is not None:
            self._pool.offer(self.present, self._detector.unsettled())

    def use(self, encoder: Encoder) -> None:
        """Another backbone's features would look like a shift, so all that is remembered is encoded afresh."""
        if encoder.size != self._encoder.size:  # the waiting frames could not be compared with later ones
            self.settle_all()
        is_same_backbone = encoder.manifest.backbone_sha256 == self._encoder.manifest.backbone_sha256
        self._encoder = encoder
        if not is_same_backbone:
            unsettled = self._detector.unsettled()
            features = self._features([observation.frame.pixels for observation in unsettled])
            self._reload([old._replace(features=new) for old, new in zip(unsettled, features, strict=True)])

    def forget(self, selection: Selection, has_lost_frames: bool) -> None:
        """Drops the waiting frames that were deleted, so that they never reach the pool, and keeps the rest."""
        unsettled = self._detector.unsettled()
        kept = [each for each in unsettled if not selection.holds(self._stream, each.frame.time)]
        if has_lost_frames or len(kept) < len(unsettled) or self.present != self._last_visited():
            self._reload(kept)

    def _reload(self, unsettled: list[Observation]) -> None:
        self._loaded = {}
        self._novelty = None
        self.present = self._last_visited()
        self._detector.revise(self._present_scene(), unsettled)

    def _record(self, findings: list[Finding]) -> None:
        for finding in findings:
            if isinstance(finding, Entered):
                self._enter(finding)
            else:
                self._settle(finding)

    def _enter(self, entered: Entered) -> None:
        numbers = (number for number, scene in self._loaded.items() if scene is entered.scene)
        self.present = next(numbers, None) or scenes.create(self._db, self._stream)
        self._loaded[self.present] = entered.scene
        self._novelty = None
        scenes.enter(self._db, self._stream, entered.first.number, self.present)
        if entered.kind != "first":
            self._record_event(entered.kind, entered.first)
        for number in scenes.recent(self._db, self._stream, KNOWN_SCENES + 1)[KNOWN_SCENES:]:
            scenes.remove_landmarks(self._db, number)
            self._loaded.pop(number, None)

    def _settle(self, settled: Settled) -> None:
        assert self.present is not None
        if self._novelty is None:
            known = self._features(self._pixels(samples.newest_images(self._db, self.present, NOVELTY_PICTURES)))
            if len(settled.earlier_landmarks):
                known = np.vstack([settled.earlier_landmarks, known])
            self._novelty = NoveltyDetector(known, settled.observations[0].number)
        for first in self._novelty.observe(settled.observations):
            self._record_event("novel", first)
        if self._pool:
            for landmark in settled.new_landmarks:
                scenes.add_landmark(self._db, self.present, to_jpeg(landmark.frame.pixels), landmark.frame.time)
            self._pool.offer(self.present, settled.observations)

    def _record_event(self, kind: str, first: Observation) -> None:
        events.record(self._db, kind, at=first.frame.time, stream=self._stream, frame=first.number, scene=self.present)

    def _last_visited(self) -> int | None:
        return next(iter(scenes.recent(self._db, self._stream, 1)), None)

    def _present_scene(self) -> Scene | None:
        return None if self.present is None else self._scene(self.present)

    def _known_scenes(self) -> list[Scene]:
        return [self._scene(number) for number in scenes.recent(self._db, self._stream, KNOWN_SCENES)]

    def _scene(self, number: int) -> Scene:
        if number not in self._loaded:
            images = self._pixels(scenes.landmarks(self._db, number))
            cells = np.array([cells_of(pixels) for pixels in images])
            self._loaded[number] = Scene(Descriptors.from_arrays(self._features(images), cells) if images else None)
        return self._loaded[number]

    def _pixels(self, jpegs: list[bytes]) -> list[np.ndarray]:
        return [read_image(jpeg, self._encoder.size).pixels for jpeg in jpegs]

    def _features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return unit(self._encoder.encode(images).features)
