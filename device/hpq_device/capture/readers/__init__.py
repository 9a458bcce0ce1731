"""One thread for each stream, which takes frames from its decoder into its queue. There is a class for each kind."""

from hpq_device.capture.readers.base import Reader, ReaderOptions
from hpq_device.capture.readers.camera import CameraReader
from hpq_device.capture.readers.file import FileReader
from hpq_device.capture.readers.folder import FolderReader
from hpq_device.capture.sources import Source

__all__ = ["Reader", "ReaderOptions", "new_reader"]


def new_reader(source: Source, options: ReaderOptions, size: int) -> Reader:
    """A reader that has not started yet. It goes on from what the state folder has committed."""
    kind = {"file": FileReader, "folder": FolderReader}.get(source.kind, CameraReader)
    return kind(source, options, size)
