"""Drawn pictures, and files made of them."""

import datetime
import os
import struct
import subprocess

import av
import numpy as np

from hpq_device.capture import demo
from hpq_edge.images import to_jpeg

NOON = datetime.datetime(2024, 5, 1, 12).timestamp()  # local, as a recorder's clock is


def pictures(count, scene=0, size=64, step=3):
    return demo.pictures(size, count, scene * demo.SCENE_FRAMES, step)


def write_video(path, images, rate=15, **tags):
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        height, width = images[0].shape[:2]
        options = {"preset": "ultrafast", "crf": "18", "g": "15"}
        stream = container.add_stream("libx264", rate=rate, options=options, width=width, height=height)
        for pixels in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())
    return path


def write_folder(path, images):
    path.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(images):
        (path / f"{number}.jpg").write_bytes(to_jpeg(pixels))
    return path


def ffmpeg(*arguments):
    """Runs the system's FFmpeg, and returns its last argument, the output."""
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, stdin=subprocess.DEVNULL)
    return arguments[-1]


def modified_at(path, seconds):
    os.utime(path, (seconds, seconds))
    return path


def write_dav(path, video, start, rate):
    """Wraps a video's H.264 packets as a Dahua recorder does, each with the local time."""
    chunks = []
    with av.open(str(ffmpeg("-i", video, "-c", "copy", "-f", "h264", path))) as container:
        codec = container.streams.video[0].codec_context
        for number, packet in enumerate(packet for packet in container.demux() if packet.size):
            at = datetime.datetime.fromtimestamp(start + number / rate)
            date = (at.year - 2000) << 26 | at.month << 22 | at.day << 17 | at.hour << 12 | at.minute << 6 | at.second
            extras = bytes([0x80, 0, codec.width // 8, codec.height // 8, 0x81, 0, 2, rate])
            length = 24 + len(extras) + packet.size + 8
            kind = 0xFD if packet.is_keyframe else 0xFC
            milliseconds = 1000 * number // rate % 65536
            header = struct.pack("<4sB3xIIIHBx", b"DHAV", kind, number, length, date, milliseconds, len(extras))
            chunks.append(header + extras + bytes(packet) + struct.pack("<4sI", b"dhav", length))
    path.write_bytes(b"".join(chunks))
    return path
