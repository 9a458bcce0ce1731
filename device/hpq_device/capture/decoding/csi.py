"""CSI cameras, which open only through GStreamer."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator

from hpq_device.capture.decoding.clocks import LiveClock
from hpq_device.capture.decoding.request import Decoding, Opening
from hpq_device.capture.decoding.video import Video
from hpq_device.records import Frame
from hpq_edge.errors import UserError
from hpq_edge.system import end_with_parent

LAUNCHER = "gst-launch-1.0"
# Killing NVIDIA's element outright can wedge the camera service. `timeout` passes on SIGINT, and kills 3 s later.
GENTLE_ENDING = ("timeout", "--foreground", "--kill-after=3", "0")


def frames(decoding: Decoding) -> Iterator[Frame]:
    source = decoding.source
    with _raw_video(source.location, source.shown) as address, Video(decoding, address, "yuv4mpegpipe") as video:
        decoding.opened(Opening(live=True))
        yield from video.frames(LiveClock(video.stream))


@contextlib.contextmanager
def _raw_video(pipeline: str, shown: str) -> Iterator[str]:
    """Runs the pipeline, and yields the address at which FFmpeg reads its frames as YUV4MPEG."""
    if not shutil.which(LAUNCHER):
        raise UserError(f"{shown} needs GStreamer; install gstreamer1.0-tools and gstreamer1.0-plugins-good.")
    source, sink = os.pipe()  # not its standard output, on which NVIDIA's element chatters
    words = shlex.split(f"{pipeline} ! videoconvert ! video/x-raw,format=I420 ! y4menc ! fdsink fd={sink} sync=false")
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, source)
        errors = stack.enter_context(tempfile.TemporaryFile())
        with os.fdopen(sink, "wb"):
            os.set_inheritable(sink, True)
            process = subprocess.Popen(
                [*GENTLE_ENDING, LAUNCHER, "-q", *words],
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                close_fds=False,  # it holds the decoder's pipe too, so the daemon can wait for its end
                restore_signals=False,  # SIGPIPE stays ignored
                start_new_session=True,  # so it is not killed with the decoder
                preexec_fn=lambda: end_with_parent(signal.SIGINT),
            )
        stack.enter_context(process)
        stack.callback(process.send_signal, signal.SIGINT)
        try:
            yield f"pipe:{source}"
        except UserError as error:
            errors.seek(0)
            lines = errors.read(65536).decode(errors="replace").splitlines()
            if said := next((line for line in lines if "error" in line.lower() or "erroneous" in line), None):
                raise UserError(f"{shown} cannot be read ({said[:200]}); check the camera and csi_pipeline.") from error
            raise
