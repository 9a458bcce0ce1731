"""Notices the new and changed files of a folder, by polling, which also works on a network share.

A look costs one `stat` for each subfolder and each recently changed file, however many files there are. Every file is
checked only as often as 1% of a core allows.
"""

import os
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from hpq_device.capture.known_files import version_of
from hpq_device.records import FileVersion
from hpq_edge.errors import UserError
from hpq_edge.folders import OtherFiles, list_folder, natural_order, printable, report_unlisted
from hpq_edge.images import named_as_image

LOOK_SECONDS = 1.0
LOOK_SHARE, SWEEP_SHARE = 0.05, 0.01  # of a core
OLD_SECONDS = 5.0  # a file that was last changed this long ago is not being written
QUIET_SECONDS = 0.9  # a newer one must stay unchanged for this long
RESTLESS_PHOTO_SECONDS = 2.5  # a photo that is overwritten all the time, such as latest.jpg, is read this often
HOT_FILES = 128  # the most recently changed files, which are checked at every look
RELISTINGS = 3  # looks after a folder changed: its time of change can be as coarse as 2 s


@dataclass
class _Listed:
    """One folder, as it was last listed."""

    modified: int = -1
    relistings: int = 0
    folders: list[str] = field(default_factory=list)
    inodes: dict[str, int] = field(default_factory=dict)  # of its images and videos, by path
    others: set[str] = field(default_factory=set)
    failed: bool = False


@dataclass
class _Unsettled:
    first_seen: float
    changed: float


class FolderWatch:
    """Call `look` when `seconds_to_look` has run out, and take the files that are ready from `ready`."""

    def __init__(self, folder: str, mount: str | None, *, patient: bool) -> None:
        """`mount` is the mount point that the folder was last on. A `patient` watch lets a fresh file settle."""
        self.folder = folder
        self.mount = mount
        self.ready: OrderedDict[str, None] = OrderedDict()  # paths, in the order in which to read them
        self.present: dict[str, FileVersion] = {}
        self.other_files = OtherFiles()
        self.looking_since: float | None = None
        self._patient = patient
        self._listed: dict[str, _Listed] = {}
        self._unsettled: dict[str, _Unsettled] = {}
        self._hot: OrderedDict[str, float] = OrderedDict()  # each with the seconds for which it must stay unchanged
        self._next_look = self._next_sweep = 0.0

    @property
    def seconds_to_look(self) -> float:
        return self._next_look - time.monotonic()

    @property
    def has_seen_all(self) -> bool:
        """Whether every folder could be listed, and every file in them has been handed out."""
        return not (self.ready or any(listed.failed for listed in self._listed.values()))

    def look(self) -> int:
        """Returns how many files went away before they were read. Raises while the folder is not there."""
        began, cpu = time.monotonic(), time.thread_time()
        self.looking_since = began
        is_sweep = began >= self._next_sweep
        self._next_look = began + LOOK_SECONDS
        try:
            self._check_mounted()
            vanished = self._compare(is_sweep)
        finally:
            self.looking_since = None
        cost = time.thread_time() - cpu
        if is_sweep:
            self._next_sweep = began + cost / SWEEP_SHARE
        else:
            self._next_look = began + max(LOOK_SECONDS, cost / LOOK_SHARE)
        return vanished

    def put_back(self, path: str) -> None:
        """Takes back a file that changed or went away while it was read."""
        if path in self.present:
            self._unsettled[path] = _Unsettled(time.monotonic(), time.monotonic())

    def slow_down(self, path: str, seconds: float) -> None:
        """If this file changes again, it must then stay unchanged for that long."""
        self._keep_hot(path)
        self._hot[path] = max(QUIET_SECONDS, seconds)

    def _check_mounted(self) -> None:
        shown = printable(self.folder)
        try:
            with os.scandir(self.folder) as entries:
                is_empty = next(entries, None) is None
        except OSError as error:
            raise UserError(f"The folder {shown} cannot be read ({error.strerror}); create it or mount it.") from error
        if self.mount is not None and os.path.ismount(self.mount) and self._listed:
            return
        if is_empty and self.mount is not None and not os.path.ismount(self.mount):
            raise UserError(f"The folder {shown} is empty, since nothing is mounted at {self.mount}; mount it again.")
        real = Path(os.path.realpath(self.folder))
        self.mount = printable(next(place for place in (real, *real.parents) if os.path.ismount(place)))

    def _compare(self, is_sweep: bool) -> int:
        before, self._listed = self._listed, {}
        suspects, gone = {*self._hot, *self._unsettled}, set[str]()
        self._visit(self.folder, frozenset(), before, suspects, gone)
        for folder in before.keys() - self._listed.keys():
            gone.update(before[folder].inodes)
        if is_sweep:
            suspects.update(self.present)
        changed = []
        for path in suspects - gone:
            try:
                version = version_of(os.stat(path))  # noqa: PTH116 (Path would double a sweep's time)
            except OSError:
                gone.add(path)
                continue
            if self.present.get(path) != version:
                self.present[path] = version
                changed.append(path)
        renamed = {self.present[path] for path in changed}
        vanished = sum(self._drop(path, renamed) for path in gone)
        self._settle(changed)
        return vanished

    def _visit(
        self, folder: str, parents: frozenset[tuple], before: dict[str, _Listed], suspects: set[str], gone: set[str]
    ) -> None:
        """Lists the folder again if it has changed. Adds its new files to `suspects`, and lost ones to `gone`."""
        listed = before.get(folder) or _Listed()
        try:
            status = os.stat(folder)  # noqa: PTH116
            identity = (status.st_dev, status.st_ino)
            if identity in parents:  # a link has led in a circle
                return
            if status.st_mtime_ns != listed.modified:
                listed.relistings = RELISTINGS
            # Some network shares never change a folder's time, so a sweep lists each one too.
            if listed.relistings or listed.failed or time.monotonic() >= self._next_sweep:
                self._relist(folder, listed, suspects, gone)
                listed.modified = status.st_mtime_ns
        except FileNotFoundError:
            return
        except OSError as error:
            if not listed.failed:
                report_unlisted(folder, error)
            listed.failed = True
            self._listed[folder] = listed
            return
        self._listed[folder] = listed
        for subfolder in listed.folders:
            self._visit(subfolder, parents | {identity}, before, suspects, gone)

    def _relist(self, folder: str, listed: _Listed, suspects: set[str], gone: set[str]) -> None:
        listing = list_folder(folder)
        inodes = {entry.path: entry.inode() for entry in listing.media}
        suspects.update(
            path for path, inode in inodes.items() if listed.inodes.get(path) != inode or path not in self.present
        )
        gone.update(listed.inodes.keys() - inodes.keys())
        others = {entry.path for entry in listing.others}
        for path in sorted(others - listed.others):
            self.other_files(Path(path))
        listed.folders = [entry.path for entry in listing.folders]
        listed.inodes, listed.others = inodes, others
        listed.relistings = max(0, listed.relistings - 1)
        listed.failed = False

    def _drop(self, path: str, renamed: set[FileVersion]) -> bool:
        """Forgets a file that is gone. True if it was never read, and has not just got another name."""
        was_waiting = path in self.ready or path in self._unsettled
        for table in (self.ready, self._unsettled, self._hot):
            table.pop(path, None)
        return self.present.pop(path, None) not in renamed and was_waiting

    def _settle(self, changed: list[str]) -> None:
        now, wall, settled = time.monotonic(), time.time(), []
        for path in changed:
            is_old = abs(wall - self.present[path].modified / 1e9) > OLD_SECONDS
            # Under a file server's wrong clock every file looks old, but only one that is being written changes.
            if not self._patient or (is_old and path not in self._hot):
                settled.append(path)
            else:
                self._unsettled.setdefault(path, _Unsettled(now, now)).changed = now
        for path in sorted(changed, key=lambda path: self.present[path].modified)[-HOT_FILES:]:
            self._keep_hot(path)
        for path, unsettled in list(self._unsettled.items()):
            is_quiet = now - unsettled.changed >= self._hot.get(path, QUIET_SECONDS)
            if is_quiet or (now - unsettled.first_seen > RESTLESS_PHOTO_SECONDS and named_as_image(PurePath(path))):
                del self._unsettled[path]
                settled.append(path)
        self.ready.update(dict.fromkeys(sorted(settled, key=natural_order)))

    def _keep_hot(self, path: str) -> None:
        self._hot[path] = self._hot.pop(path, QUIET_SECONDS)
        if len(self._hot) > HOT_FILES:
            self._hot.popitem(last=False)
