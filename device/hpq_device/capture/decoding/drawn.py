"""The stream `demo`. Its drawings are encoded as H.264, so that they take the same way as a camera's frames."""

import itertools
import time
from collections.abc import Iterator
from fractions import Fraction

import av

from hpq_device.capture import demo
from hpq_device.capture.decoding.clocks import LiveClock, RecordingClock
from hpq_device.capture.decoding.request import Decoding, Opening
from hpq_device.capture.decoding.video import Pipe
from hpq_device.records import Frame


def frames(decoding: Decoding) -> Iterator[Frame]:
    once = decoding.request.once
    with Pipe(_encoded(decoding)).video(decoding, "h264") as video:
        decoding.opened(Opening(live=not once))
        tour_began = time.time() - demo.ONE_TOUR / demo.FPS
        yield from video.frames(RecordingClock(video.stream, tour_began) if once else LiveClock(video.stream))


def _encoded(decoding: Decoding) -> Iterator[bytes]:
    request = decoding.request
    encoder = av.CodecContext.create("libx264", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width = encoder.height = demo.SIDE
    encoder.pix_fmt = "yuv420p"
    encoder.framerate = Fraction(demo.FPS)
    encoder.time_base = Fraction(1, demo.FPS)
    encoder.thread_count = 1
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "16"}
    began = time.monotonic()
    for count in range(demo.ONE_TOUR) if request.once else itertools.count():
        if not request.once:
            began = max(began, time.monotonic() - count / demo.FPS - 1)  # after a hold-up, it does not rush
            decoding.wait(began + count / demo.FPS - time.monotonic())
        picture = av.VideoFrame.from_image(demo.draw(request.first_tick + count))
        picture.pts = count
        yield b"".join(map(bytes, encoder.encode(picture)))
