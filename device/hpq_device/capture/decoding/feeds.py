"""Chooses the code that reads a source, by its kind."""

import importlib
from collections.abc import Iterator

from hpq_device.capture.decoding.request import Decoding
from hpq_device.records import Frame

# Each module has `frames(decoding)`. It is imported on use: PyAV is slow to import, and photographs never need it.
MODULES = {"file": "file", "usb": "usb", "csi": "csi", "rtsp": "rtsp", "http": "web", "demo": "drawn"}


def frames(decoding: Decoding) -> Iterator[Frame]:
    module = importlib.import_module(f"{__package__}.{MODULES[decoding.source.kind]}")
    yield from module.frames(decoding)
