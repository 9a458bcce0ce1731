"""Finds the images and videos in a user's folder."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from natsort import natsort_keygen, ns

from hpq_edge.images import named_as_image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mts", ".mpg", ".mpeg", ".h264"})
_natural = natsort_keygen(key=lambda entry: entry.name, alg=ns.IGNORECASE | ns.PATH)
log = logging.getLogger(__name__)


def media_files(folder: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Recursive and in natural name order. Hidden files and other clutter are passed over."""
    real = os.path.realpath(folder)
    try:
        entries = [] if real in above else sorted(os.scandir(folder), key=_natural)
    except OSError as error:
        log.warning("Skipping the folder %s (%s).", printable(folder), error.strerror)
        return
    for entry in entries:
        if entry.name.startswith((".", "@eaDir", "__MACOSX")):
            continue
        path = folder / entry.name
        if entry.is_dir():
            yield from media_files(path, above | {real})
        elif entry.is_file() and (named_as_image(path) or path.suffix.lower() in VIDEO_SUFFIXES):
            yield path


def report_skipped(path: Path, error: Exception) -> None:
    name = printable(path)
    log.warning("Skipped: %s", error if name in str(error) else f"{name}: {error}")


def printable(path: Path | str) -> str:
    """A file's name need not be valid text."""
    return os.fsencode(path).decode(errors="replace")
