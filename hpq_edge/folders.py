"""Finds the images and videos in a user's folder."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from natsort import natsort_keygen, ns

from hpq_edge.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .qt .3gp .3g2 .mkv .webm .avi .asf .wmv .flv .f4v .ogv .mxf .nut .y4m .dv .dav "  # noqa: SIM905
    ".ts .mts .m2ts .m2t .mpg .mpeg .m2v .vob .mod .tod .h264 .264 .h265 .265 .hevc .mjpeg .mjpg".split()
)
# Hidden entries, and the bins, snapshots and previews that file servers and Windows keep beside the real files.
CLUTTER = (
    ".",
    "@eadir",
    "@recycle",
    "@recently-snapshot",
    "@__thumb",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "__macosx",
    "lost+found",
    "system volume information",
    "thumbs.db",
    "desktop.ini",
)

natural_order = natsort_keygen(alg=ns.IGNORECASE | ns.PATH)
log = logging.getLogger(__name__)


class Listing(NamedTuple):
    """One folder's entries, less the clutter."""

    folders: list[os.DirEntry[str]]
    media: list[os.DirEntry[str]]
    others: list[os.DirEntry[str]]  # files of other kinds, and links that lead nowhere


def list_folder(folder: Path | str) -> Listing:
    listing = Listing([], [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            if name.startswith(CLUTTER):
                continue
            suffix = name[name.rfind(".") :]
            try:
                if entry.is_dir():
                    listing.folders.append(entry)
                elif entry.is_file() and (suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES):
                    listing.media.append(entry)
                else:
                    listing.others.append(entry)
            except OSError:  # a link to itself
                listing.others.append(entry)
    return listing


def media_files(
    folder: Path, passed_over: Callable[[Path], object] = lambda path: None, _parents: frozenset[str] = frozenset()
) -> Iterator[Path]:
    """The folder's images and videos, recursively and in natural name order. `passed_over` is told of other files."""
    real = os.path.realpath(folder)
    if real in _parents:  # a link has led in a circle
        return
    try:
        listing = list_folder(folder)
    except OSError as error:
        report_unlisted(folder, error)
        return
    for entry in listing.others:
        passed_over(folder / entry.name)
    for entry in sorted(listing.folders + listing.media, key=lambda entry: natural_order(entry.name)):
        if entry.is_dir():
            yield from media_files(folder / entry.name, passed_over, _parents | {real})
        else:
            yield folder / entry.name


class OtherFiles:
    """Counts the files that are neither images nor videos, and names the first with each ending."""

    def __init__(self) -> None:
        self.count = 0
        self._endings: set[str] = set()

    def __call__(self, path: Path) -> None:
        self.count += 1
        ending = path.suffix.lower()
        if ending not in self._endings and len(self._endings) < 20:  # a log must not fill with numbered endings
            self._endings.add(ending)
            log.info("Passing over %s and any like it, which are not images or videos.", printable(path))


def report_unlisted(folder: Path | str, error: OSError) -> None:
    log.warning("Skipping the folder %s (%s).", printable(folder), error.strerror)


def report_skipped(path: Path, error: Exception, remark: str = "") -> None:
    name = printable(path)
    log.warning("Skipped: %s%s", error if name in str(error) else f"{name}: {error}", remark)


def printable(path: Path | str) -> str:
    """A file's name as text, which it need not be."""
    return os.fsencode(path).decode(errors="replace")
