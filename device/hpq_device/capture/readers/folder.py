"""Reads a folder's files, and then watches it for more."""

import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePath

from hpq_device.capture.folder_watch import FolderWatch
from hpq_device.capture.known_files import is_link_between, version_of
from hpq_device.capture.queue import BATCH_FRAMES
from hpq_device.capture.readers.base import ReaderOptions, rest_after
from hpq_device.capture.readers.file import FileReader
from hpq_device.capture.sources import Source
from hpq_device.records import Condition, FileProgress, Frame, KnownFile
from hpq_device.store import files, streams
from hpq_edge.errors import UserError
from hpq_edge.folders import report_skipped
from hpq_edge.images import named_as_image

HUNG_SECONDS = 60.0  # a look that takes this long is stuck on a network share
SURVEY_FILES = 64  # after this many files, those that have left the folder are considered for forgetting
log = logging.getLogger(__name__)


class FolderReader(FileReader):
    """A folder's files, each read as `FileReader` reads one. A bad file is skipped, and a lost folder waited for."""

    def __init__(self, source: Source, options: ReaderOptions, size: int) -> None:
        super().__init__(source, options, size)
        mount = streams.mount_of(options.state.db, source.name)
        self._watch = FolderWatch(source.location, mount, patient=not options.once)
        self._failures = 0
        self._recent_failures: deque[str] = deque(maxlen=256)  # most were only half written, and are read later
        self._files_to_survey = 0
        self._surveyed_mount: str | None = None

    @property
    def condition(self) -> Condition:
        since = self._watch.looking_since
        return "stalled" if since and time.monotonic() - since > HUNG_SECONDS else self._condition

    @property
    def skipped(self) -> int:
        return self._failures + self._watch.other_files.count

    def read(self) -> None:
        while True:
            self._look()
            while self._watch.ready and not self.trouble:
                self._read_next()
                self._look_if_due()
            if not self.trouble:
                self._survey()
                self._condition = "watching"
            if self.options.once:
                self._conclude()
                return
            self.queue.pause(self._watch.seconds_to_look)

    def _look(self) -> None:
        try:
            vanished = self._watch.look()
        except UserError as error:
            if self.options.once:
                raise
            if not self.trouble:
                log.warning("%s Waiting for it.", error)
            self.trouble, self._condition = str(error), "waiting"
            return
        self.trouble = None
        if vanished:
            log.warning("%d files left %s before they could be read.", vanished, self.source.shown)
            self.queue.put_dropped(vanished)

    def _look_if_due(self) -> None:
        if not self.options.once and self._watch.seconds_to_look <= 0:
            self._look()

    def _read_next(self) -> None:
        """Reads the next video, or the next few photos in one exchange with the decoder."""
        self.queue.pause(0)
        ready = self._watch.ready
        if not named_as_image(PurePath(next(iter(ready)))):
            if video := self._take_unread():
                self._read_file(video)
            return
        photos: list[KnownFile] = []
        while ready and len(photos) < BATCH_FRAMES and named_as_image(PurePath(next(iter(ready)))):
            photo = self._take_unread()
            if photo and any(is_link_between(photo, other) for other in photos):  # it is known once that one is read
                ready[photo.path] = None
                break
            if photo:
                photos.append(photo)
        for photo in self._read_photos(deque(photos)):
            self._read_file(photo)

    def _take_unread(self) -> KnownFile | None:
        path, _ = self._watch.ready.popitem(last=False)
        self._files_to_survey -= 1
        with self._skipping(path):
            return self._unread(path)
        return None

    def _read_photos(self, photos: deque[KnownFile]) -> deque[KnownFile]:
        """Returns those that are left, to be read one at a time."""
        for answer in self.decoder.photos(list(map(self._request, photos))) if photos else ():
            photo = photos.popleft()
            with self._skipping(photo.path):
                if version_of(os.stat(photo.path)) != photo.version:  # noqa: PTH116
                    self._watch.put_back(photo.path)
                elif isinstance(answer, UserError):
                    raise answer
                else:
                    photo = photo._replace(progress=FileProgress(1, finished=True, start=answer.time))
                    self._deliver(answer, photo)
                    self._known.remember(photo)
                    self._succeeded(photo.path)
        return photos

    def _read_file(self, file: KnownFile) -> None:
        began = time.monotonic()
        with self._skipping(file.path):
            self._deliver_file(file, self._looking_meanwhile(self.decoder.frames(self._request(file))))
            self._succeeded(file.path)
        self._watch.slow_down(file.path, rest_after(time.monotonic() - began))

    def _looking_meanwhile(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """So that files which come and go during a long video are counted."""
        for frame in frames:
            yield frame
            self._look_if_due()

    @contextlib.contextmanager
    def _skipping(self, path: str) -> Iterator[None]:
        """One bad file does not end the stream."""
        try:
            yield
        except (UserError, OSError) as error:
            self.queue.pause(0)  # the decoder may have been stopped on purpose
            if not self.options.once and not os.path.lexists(path):
                self._watch.put_back(path)  # the next look tells a lost file from a lost folder
                return
            if path not in self._recent_failures:
                report_skipped(Path(path), error, "" if self.options.once else " It is tried again if it changes.")
                self._recent_failures.append(path)
                self._failures += 1

    def _succeeded(self, path: str) -> None:
        if path in self._recent_failures:
            self._recent_failures.remove(path)
            self._failures -= 1

    def _survey(self) -> None:
        """Now and then, forgets the oldest of the files that have left the folder, so that their table is bounded."""
        watch = self._watch
        is_due = self._files_to_survey <= 0 or watch.mount != self._surveyed_mount
        if is_due and watch.mount and watch.present and watch.has_seen_all:
            budget = self.options.settings.archive_megabytes * 1e6
            departed = files.oldest_departed(self.options.state.db, self.source.name, watch.present, budget)
            self.queue.put_survey(watch.mount, departed)
            self._files_to_survey = SURVEY_FILES + len(watch.present) // 20
            self._surveyed_mount = watch.mount

    def _conclude(self) -> None:
        count, shown = len(self._watch.present), self.source.shown
        if self._watch.other_files.count:
            log.info("Files in %s that are not images or videos: %d.", shown, self._watch.other_files.count)
        if not count:
            log.warning("The folder %s holds no image or video.", shown)
        elif self._failures == count:
            raise UserError(f"Skipped {count} of the {count} files in {shown}; the lines above say why.")
        elif self._failures:
            log.warning("Skipped %d of the %d files in %s.", self._failures, count, shown)
