"""Reads one image or video file, from where it was left."""

import logging

from hpq_device.capture.decoding.request import Request
from hpq_device.capture.readers.base import Reader
from hpq_device.capture.sources import require_present
from hpq_device.records import KnownFile

log = logging.getLogger(__name__)


class FileReader(Reader):
    """One file, of which only the unread part is decoded."""

    def read(self) -> None:
        file = self._unread(require_present(self.source).location)
        if file is None:
            log.info("%s was read before; give --read-again with its path to store it anew.", self.source.shown)
        else:
            self._deliver_file(file, self.decoder.frames(self._request(file)))

    def _unread(self, path: str) -> KnownFile | None:
        """The file, unless all of it has been read."""
        last = self._known.at(path)
        file = self._known.recognise(path, last)
        if not file.progress.finished:
            return file
        if file is not last:  # it has another name or time now
            self._record(file)
        return None

    def _request(self, file: KnownFile) -> Request:
        repeats = not self.options.settings.every_frame
        return Request(self.source.member(file.path), repeats=repeats, progress=file.progress)
