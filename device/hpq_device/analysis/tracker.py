"""Follows one stream from scene to scene. A frame reaches the pool once its scene is settled, or its stream pauses."""

import itertools

import numpy as np

from hpq_device.analysis import correlated, shuffled
from hpq_device.analysis.novelty import REMEMBERED, Novelty
from hpq_device.analysis.pool import Pool
from hpq_device.analysis.scene import SAME_VIEW, Scene, Sighting, Views, features_of
from hpq_device.capture.frame import Frame
from hpq_device.store import events
from hpq_device.store.database import Connection
from hpq_edge import looks
from hpq_edge.encoder import Encoder
from hpq_edge.images import read_image, to_jpeg
from hpq_edge.retrieval import unit

CHECK_EVERY = 8
CALM_FRAMES = correlated.LONGEST_WINDOW + 2 * CHECK_EVERY
PHOTO_LEVELS = (40, 235)
KNOWN_SCENES = 64  # of a stream, that can be returned to


class SceneTracker:
    def __init__(self, db: Connection, stream: str, pool: Pool | None, encoder: Encoder) -> None:
        """With no pool it stores no picture at all, and its landmarks last until a restart."""
        self.db, self.stream, self.pool, self.encoder = db, stream, pool, encoder
        self.present = next(iter(self._known()), None)
        self._calm = 0
        self._arrivals: list[Sighting] = []
        self._window: list[Sighting] = []
        self._unrelated_start, self._shuffled = True, False
        self._loaded: dict[int, Scene] = {}
        self._novelty: Novelty | None = None  # of the present scene

    def observe(self, sighting: Sighting) -> None:
        if self.present is None:
            self._enter(None, sighting)
        self._calm = 0 if sighting.moved else self._calm + 1
        if self._calm > CALM_FRAMES:  # all that led up to this still picture has been judged
            return
        self._arrivals.append(sighting)
        if len(self._arrivals) >= (shuffled.CHECK_EVERY if self._shuffled else CHECK_EVERY) and self._take_arrivals():
            self._check()

    def settle_all(self) -> None:
        self._take_arrivals()
        self._settle(len(self._window))

    def offer_unsettled(self) -> None:
        """As the present scene's. They stay in the window, or a slow stream's shifts could never be seen."""
        self._offer(self._window + _shown(self._arrivals))

    def use(self, encoder: Encoder) -> None:
        """Another backbone's features would look like a shift, so everything remembered is encoded afresh."""
        changed = encoder.manifest.backbone_sha256 != self.encoder.manifest.backbone_sha256
        self.encoder = encoder
        if changed:
            self._loaded, self._novelty = {}, None
            self._take_arrivals()
            fresh = self._encode([sighting.frame.pixels for sighting in self._window])
            self._window = [old._replace(features=new) for old, new in zip(self._window, fresh, strict=True)]

    def _take_arrivals(self) -> bool:
        shown, self._arrivals = _shown(self._arrivals), []
        self._window += shown
        return bool(shown)

    def _check(self) -> None:
        scene, newest = self._scene(self.present, self._window[0]), self._window[-CHECK_EVERY::3]
        self._shuffled = _is_shuffled(self._window)
        onset, kept = None, correlated.WINDOW
        if not len(scene):
            kept = 0
        elif self._shuffled:
            onset, kept = shuffled.find_onset(scene.landmarks.features, features_of(self._window)), shuffled.WINDOW
        elif correlated.in_doubt(scene, newest):
            onset = correlated.find_onset(scene, Views.of(self._window), self._unrelated_start)
            kept = correlated.LONGEST_WINDOW
        if onset is None:
            self._settle(len(self._window) - kept)
            return
        self._settle(onset)
        known, first = self._recognise(), self._window[0]
        self._enter(known, first)
        self._record("return" if known else "shift", first)
        self.settle_all()

    def _recognise(self) -> int | None:
        others = [self._scene(number, self._window[0]) for number in self._known() if number != self.present]
        others, views = [scene for scene in others if len(scene)], Views.of(self._window)
        self._shuffled = _is_shuffled(self._window)
        misfits = [
            shuffled.misfit(scene.landmarks.features, views.features)
            if self._shuffled
            else correlated.misfit(scene, views)
            for scene in others
        ]
        return others[int(np.argmin(misfits))].number if others and min(misfits) < 1 else None

    def _settle(self, count: int) -> None:
        if count <= 0:
            return
        settled, self._window, self._unrelated_start = self._window[:count], self._window[count:], False
        scene = self._scene(self.present, settled[0])
        for first in self._novelty_of(scene, settled[0]).novel(settled):
            self._record("novel", first)
        landmarks = scene.absorb(settled, self._shuffled)
        if self.pool is None:
            return
        for landmark in landmarks:
            self.db.execute(
                "INSERT INTO landmarks SELECT ?1, coalesce(max(slot) + 1, 0), ?2, ?3 FROM landmarks WHERE scene = ?1",
                (scene.number, to_jpeg(landmark.frame.pixels), landmark.frame.time),
            )
        self._offer(settled)

    def _offer(self, sightings: list[Sighting]) -> None:
        if self.pool and self.present and (moved := [sighting for sighting in sightings if sighting.moved]):
            self.pool.offer(self.present, [each.frame for each in moved], np.array([each.cells for each in moved]))

    def _novelty_of(self, scene: Scene, like: Sighting) -> Novelty:
        if self._novelty is None:
            query = "SELECT image FROM samples WHERE scene = ? AND role != 'seen' ORDER BY id DESC LIMIT ?"
            rows = self.db.execute(query, (scene.number, REMEMBERED // 3))
            stored = self._encode([read_image(image, len(like.frame.pixels)).pixels for (image,) in rows])
            self._novelty = Novelty(
                np.vstack([scene.landmarks.features, stored]) if len(scene) else stored, like.number
            )
        return self._novelty

    def _record(self, kind: str, first: Sighting) -> None:
        events.record(self.db, kind, stream=self.stream, frame=first.number, time=first.frame.time, scene=self.present)

    def _enter(self, known: int | None, first: Sighting) -> None:
        self._novelty = None
        self.present = known or self.db.execute("INSERT INTO scenes (stream) VALUES (?)", (self.stream,)).lastrowid
        self.db.execute("INSERT OR REPLACE INTO stretches VALUES (?, ?, ?)", (self.stream, first.number, self.present))
        for number in self._known(KNOWN_SCENES + 1)[KNOWN_SCENES:]:
            self.db.execute("DELETE FROM landmarks WHERE scene = ?", (number,))
            self._loaded.pop(number, None)

    def _known(self, most: int = KNOWN_SCENES) -> list[int]:
        """The stream's scenes, the most recently visited first."""
        query = "SELECT scene FROM stretches WHERE stream = ? GROUP BY scene ORDER BY max(frame) DESC LIMIT ?"
        return [row[0] for row in self.db.execute(query, (self.stream, most))]

    def _scene(self, number: int | None, like: Sighting) -> Scene:
        """Its stored landmarks are brought to the size of `like`, since the model's size can change."""
        assert number is not None
        if number not in self._loaded:
            rows = self.db.execute("SELECT image FROM landmarks WHERE scene = ? ORDER BY slot", (number,))
            images = [read_image(image, len(like.frame.pixels)).pixels for (image,) in rows]
            landmarks = [
                Sighting(Frame(pixels, 0, "", 0), 0, features, looks.cells_of(pixels), True)
                for pixels, features in zip(images, self._encode(images), strict=True)
            ]
            self._loaded[number] = Scene(number, landmarks)
        return self._loaded[number]

    def _encode(self, images: list[np.ndarray]) -> np.ndarray:
        return unit(self.encoder.encode(images).features)


def _shown(sightings: list[Sighting]) -> list[Sighting]:
    """Blank frames say nothing of any scene, and are nothing to learn from."""
    if not sightings:
        return []
    # A photograph of water or of a field is flat too, but it is not also black or white.
    meant = [each.frame.still and PHOTO_LEVELS[0] < each.cells.mean() < PHOTO_LEVELS[1] for each in sightings]
    return list(itertools.compress(sightings, ~looks.blank(np.array([each.cells for each in sightings])) | meant))


def _is_shuffled(window: list[Sighting]) -> bool:
    if not shuffled.is_shuffled([sighting.features for sighting in window]):
        return False
    # A fixed camera's frames are independent too when they are minutes apart, but they share a layout.
    layouts = looks.layout(np.array([sighting.cells for sighting in window[-4:]]))
    return bool(np.einsum("nd,nd->n", layouts[1:], layouts[:-1]).min() < 2 * SAME_VIEW)
