"""Knows a file again, and notices new ones in a folder."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from hpq_edge.folders import media_files

SETTLED_SECONDS = 5.0
HEAD = slice(1024, 17_408)  # a container rewrites its first bytes when it is closed


def mark_of(*parts: object) -> bytes:
    return hashlib.blake2b(os.fsencode("|".join(map(str, parts))), digest_size=12).digest()


def fingerprint(path: Path, status: os.stat_result) -> bytes:
    """Changes when the file does."""
    return mark_of(path, status.st_size, status.st_mtime_ns)


def beginning_of(path: Path) -> bytes:
    """Stays the same while a video grows."""
    with path.open("rb") as file:
        return mark_of(path, os.fstat(file.fileno()).st_ino, file.read(HEAD.stop)[HEAD].hex())


class FolderWatch:
    def __init__(self, folder: Path, patient: bool) -> None:
        """A `patient` watch leaves a fresh file alone until a second look finds it unchanged."""
        self.folder, self.patient = folder, patient
        self.handled: set[bytes] = set()
        self.pause = 1.0  # before the next look
        self._fresh: set[bytes] = set()

    def new_files(self) -> Iterator[tuple[Path, bytes]]:
        started, present, fresh = time.thread_time(), set(), set()
        for path in list(media_files(self.folder)):
            with contextlib.suppress(OSError):  # it was moved away meanwhile
                mark = fingerprint(path, status := path.stat())
                known = mark in self.handled or mark in self._fresh
                if self.patient and not known and abs(time.time() - status.st_mtime) < SETTLED_SECONDS:
                    fresh.add(mark)
                    continue
                present.add(mark)
                if mark not in self.handled:
                    yield path, mark
        # A large folder is looked at less often, so that watching it stays under 1% of a core.
        self.pause = max(1.0, 100 * (time.thread_time() - started)) if present == self.handled and not fresh else 1.0
        self.handled, self._fresh = present, fresh
