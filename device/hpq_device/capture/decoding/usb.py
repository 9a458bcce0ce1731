"""USB and other V4L2 cameras."""

import re
from collections.abc import Iterator

from hpq_device.capture.decoding.clocks import LiveClock
from hpq_device.capture.decoding.request import Decoding, Opening
from hpq_device.capture.decoding.video import Video
from hpq_device.records import Frame
from hpq_edge.errors import UserError

# Tried in turn, and the driver takes its nearest size. USB 2 carries 720p at full rate only as MJPEG.
DEFAULT_MODES = ("mjpeg 1280x720", "640x480")


def frames(decoding: Decoding) -> Iterator[Frame]:
    with _open(decoding) as video:
        decoding.opened(Opening(live=True))
        yield from video.frames(LiveClock(video.stream))


def options_of(mode: str) -> dict[str, str]:
    """FFmpeg's options for a `camera_mode`, whose format, size and rate may each be left out."""
    options = {}
    for word in re.split(r"[ ,@]+", mode.strip().lower().replace("\u00d7", "x")):
        if re.fullmatch(r"\d+x\d+", word):
            options["video_size"] = word
        elif re.fullmatch(r"[\d./]+(fps)?", word):
            options["framerate"] = word.removesuffix("fps")
        else:  # v4l2-ctl has other names for two formats
            options["input_format"] = {"mjpg": "mjpeg", "yuyv": "yuyv422"}.get(word, word)
    return options


def _open(decoding: Decoding) -> Video:
    source = decoding.source
    for mode in [source.camera_mode] if source.camera_mode else DEFAULT_MODES:
        try:
            return Video(decoding, source.location, "v4l2", options_of(mode))
        except UserError as error:
            message = str(error)
    if source.camera_mode:
        message += f" It may lack the camera_mode {source.camera_mode!r}; `v4l2-ctl --list-formats-ext` lists its own."
    if re.search(r"(video\d*[13579]|index1)$", source.location):
        message += " It may be a camera's metadata node: most cameras take two numbers, so the second is camera2."
    raise UserError(message)
