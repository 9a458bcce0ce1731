"""CSI cameras, which open only through GStreamer."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

from hpq_edge.errors import UserError
from hpq_edge.system import end_with_parent

LAUNCHER = "gst-launch-1.0"


@contextlib.contextmanager
def raw_video(pipeline: str, shown: str) -> Iterator[str]:
    """Runs the pipeline, and yields the address at which FFmpeg reads its frames as YUV4MPEG."""
    if not shutil.which(LAUNCHER):
        raise UserError(f"{shown} needs GStreamer; install gstreamer1.0-tools and gstreamer1.0-plugins-good.")
    source, sink = os.pipe()  # not its standard output, on which NVIDIA's element chatters
    words = shlex.split(f"{pipeline} ! videoconvert ! video/x-raw,format=I420 ! y4menc ! fdsink fd={sink} sync=false")
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, source)
        errors = stack.enter_context(tempfile.TemporaryFile())
        with os.fdopen(sink, "wb"):
            process = subprocess.Popen(
                [LAUNCHER, "-q", *words], stdout=errors, stderr=errors, pass_fds=[sink], preexec_fn=end_with_parent
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        try:
            yield f"pipe:{source}"
        except UserError as error:
            errors.seek(0)
            lines = errors.read(65536).decode(errors="replace").splitlines()
            if said := next((line for line in lines if "error" in line.lower() or "erroneous" in line), None):
                raise UserError(f"{shown} cannot be read ({said[:200]}); check the camera and csi_pipeline.") from error
            raise
