"""Knows a file again by its content, after it was renamed, moved, touched or has grown."""

import functools
import hashlib
import logging
import os
from collections import OrderedDict
from collections.abc import Container, Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from hpq_device.capture.decoding.request import Download
from hpq_device.capture.sources import Source, require_present
from hpq_device.records import FileProgress, FileVersion, KnownFile
from hpq_device.store import files, streams
from hpq_device.store.database import Connection
from hpq_device.store.folder import State
from hpq_edge.folders import media_files
from hpq_edge.images import named_as_image
from hpq_edge.times import named_time

CHUNK_BYTES, CHUNKS = 1 << 16, 64  # a larger video is known by this many chunks, spread evenly over it
MIDDLE_BYTES = 1 << 14
MARKED_FROM, MARKED_BYTES = 1024, 1 << 14  # the part of a growing video that state format 2 knew it by
LIVE_PLAYLIST = b"live"  # in place of a hash
RECENT_FILES = 2048  # more than are read between two commits
log = logging.getLogger(__name__)


def version_of(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_ino % 2**63, status.st_size, status.st_mtime_ns)


def describe(stream: str, path: str) -> KnownFile:
    """A file as it is now, with nothing of it read."""
    with open(path, "rb") as file:  # noqa: PTH123 (a large folder's paths are kept as text)
        version = version_of(os.fstat(file.fileno()))
        if named_as_image(PurePath(path)):
            return KnownFile(stream, path, version, _hash_of_chunks(file, version.size, CHUNK_BYTES), None)
        step = max(CHUNK_BYTES, (version.size - CHUNK_BYTES) // CHUNKS)
        return KnownFile(stream, path, version, _hash_of_chunks(file, version.size, step), _middle(file, version.size))


def earlier_names(db: Connection, source: Source, running: Container[str]) -> list[str]:
    """The streams as which some of this source was read before, with the same region. Their files count as read.

    Streams that run side by side are meant to be separate, so none of those is among them.
    """
    region, place = source.region.text if source.region else None, PurePath(source.shown)
    earlier = []
    for stream in streams.listing(db):
        overlaps = place.is_relative_to(stream.source) or PurePath(stream.source).is_relative_to(place)
        if overlaps and stream.frames and stream.region == region and stream.name not in running:
            earlier.append(stream.name)
    if earlier and source.kind in ("file", "folder"):
        log.info("What was read of %s as %s stays under that name.", source.shown, ", ".join(map(repr, earlier)))
    return earlier


class KnownFiles:
    """The files that a stream has read: those in the database, and the newest, which may not be committed yet."""

    def __init__(self, state: State, stream: str, earlier_names: list[str]) -> None:
        self._state = state
        self._stream = stream
        self._by_path: OrderedDict[str, KnownFile] = OrderedDict()
        self._by_content: OrderedDict[bytes, KnownFile] = OrderedDict()
        self._names = [stream, *earlier_names]
        self._names_with_marks = [name for name in self._names if files.has_marks(state.db, name)]

    def remember(self, file: KnownFile) -> None:
        for recent, key in ((self._by_path, file.path), (self._by_content, file.content)):
            recent[key] = file  # type: ignore[index]
            recent.move_to_end(key)  # type: ignore[arg-type]
            if len(recent) > RECENT_FILES:
                recent.popitem(last=False)

    def at(self, path: str) -> KnownFile | None:
        """The file that was last read under this path."""
        if recent := self._by_path.get(path):
            return recent
        for name in self._names:
            if last := files.last_at(self._state.db, name, path):
                return last._replace(stream=self._stream)
        return None

    def recognise(self, path: str, last: KnownFile | None) -> KnownFile:
        """The file that is at this path now, with all that was read of it under any name. `last` is `at(path)`."""
        if last and last.version.size_and_time == version_of(os.stat(path)).size_and_time:  # noqa: PTH116
            return last
        file = describe(self._stream, path)
        if last and last.content == file.content:
            return file._replace(progress=last.progress)
        for earlier in self._with_content(file):
            if _is_same_file(earlier, file):
                return file._replace(progress=earlier.progress)
        if shorter := self._before_growing(file, last):
            return file._replace(progress=shorter.progress._replace(finished=False))
        for name in self._names_with_marks:
            if (progress := self._marked_progress(name, file)).frames:
                return file._replace(progress=progress)
        return file

    def recognise_download(self, shown: str, download: Download) -> KnownFile:
        """A recording on a server, with all that was read of it."""
        file = KnownFile(self._stream, shown, FileVersion(0, download.size, 0), download.content, download.beginning)
        for earlier in self._with_content(file):
            if earlier.stream == self._stream:
                return file._replace(progress=earlier.progress)
        last = self.at(shown)
        if last is None:
            old_mark = mark(shown, download.microseconds)
            return file._replace(progress=files.marked_progress(self._state.db, self._stream, old_mark))
        if last.content == LIVE_PLAYLIST and download.beginning is None:  # it was read as it went, and has now ended
            return file._replace(progress=FileProgress(finished=True))
        if last.middle and last.middle == file.middle and last.version.size < download.size:
            return file._replace(progress=last.progress._replace(finished=False))
        return file

    def live_playlist(self, shown: str) -> KnownFile:
        """The record that a playlist is being read live."""
        return KnownFile(self._stream, shown, FileVersion(0, 0, 0), LIVE_PLAYLIST, None)

    def _with_content(self, file: KnownFile) -> Iterator[KnownFile]:
        if recent := self._by_content.get(file.content):
            yield recent
        yield from files.with_content(self._state.db, file.content, lambda: _named_time(file.path))

    def _before_growing(self, file: KnownFile, last: KnownFile | None) -> KnownFile | None:
        if file.middle is None:
            return None
        renamed = files.videos_with_inode(self._state.db, self._stream, file.version.inode)
        with open(file.path, "rb") as content:  # noqa: PTH123
            for earlier in ([last] if last else []) + renamed:
                size = earlier.version.size
                if size < file.version.size and earlier.middle == _middle(content, size):
                    return earlier
        return None

    def _marked_progress(self, stream: str, file: KnownFile) -> FileProgress:
        whole, beginning = marks_of(file)
        progress = files.marked_progress(self._state.db, stream, whole)
        if progress.frames:
            return progress._replace(finished=progress.finished or file.middle is None)
        return files.marked_progress(self._state.db, stream, beginning)._replace(finished=False)


def forget(db: Connection, source: Source) -> None:
    """Makes a file, a folder's files or a URL unknown, so that they are read again."""
    if source.url:
        files.forget_file(db, source.shown, None, [])
        return
    place = Path(require_present(source).location)
    for path in media_files(place) if place.is_dir() else [place]:
        file = describe("", str(path))
        files.forget_file(db, file.path, file.content, marks_of(file))


def mark(*parts: object) -> bytes:
    return hashlib.blake2b(os.fsencode("|".join(map(str, parts))), digest_size=12).digest()


def marks_of(file: KnownFile) -> tuple[bytes, bytes]:
    """The hashes by which state formats 1 and 2 knew this file: whole, and as a video that grows.

    A migration cannot turn them into known files, since only the file itself shows whose they are.
    """
    with Path(file.path).open("rb") as content:
        beginning = os.pread(content.fileno(), MARKED_BYTES, MARKED_FROM)
    return mark(file.path, *file.version.size_and_time), mark(file.path, file.version.inode, beginning.hex())


def _is_same_file(earlier: KnownFile, file: KnownFile) -> bool:
    """Whether a file with an earlier one's content is that recording, and not another that happens to be equal."""
    try:
        status = os.stat(earlier.path)  # noqa: PTH116
        is_in_place = (status.st_size, status.st_mtime_ns) == earlier.version.size_and_time
    except OSError:
        is_in_place = False
    has_moved = not is_in_place and earlier.path != file.path
    if earlier.stream != file.stream and not has_moved:
        return False  # two streams may read one file, each with its own region
    if is_in_place and is_link_between(earlier, file):
        return True
    times = _named_time(earlier.path), _named_time(file.path)
    are_both_timed = None not in times
    if file.middle and earlier.middle:  # a copy of a video is the same recording, unless it is named for another time
        return not (is_in_place and are_both_timed and times[0] != times[1])
    # A camera whose picture does not change can save the very same snapshot again.
    if are_both_timed:
        return times[0] == times[1]
    has_same_name = PurePath(earlier.path).name == PurePath(file.path).name
    return has_moved or (has_same_name and earlier.version.modified == file.version.modified)


def is_link_between(one: KnownFile, other: KnownFile) -> bool:
    """Whether one is a symbolic link to the other, as a recorder's latest.jpg often is."""
    if one.version != other.version:
        return False
    return sum(Path(file.path).is_symlink() for file in (one, other)) == 1


@functools.lru_cache(RECENT_FILES)
def _named_time(path: str) -> float | None:
    return named_time(PurePath(path))


def _hash_of_chunks(file: BinaryIO, size: int, step: int) -> bytes:
    digest = hashlib.sha256(str(size).encode())
    starts = [*range(0, size, step), *([size - CHUNK_BYTES] if step > CHUNK_BYTES else [])]
    for start in starts:
        digest.update(os.pread(file.fileno(), min(CHUNK_BYTES, size - start), start))
    return digest.digest()[:16]


def _middle(file: BinaryIO, size: int) -> bytes:
    """A hash from the middle of the first `size` bytes. A recorder rewrites a video's two ends, but not this."""
    return hashlib.sha256(os.pread(file.fileno(), min(MIDDLE_BYTES, size // 4), size // 2)).digest()[:16]
