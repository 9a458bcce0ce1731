"""RTSP, USB and CSI cameras. The servers are real, on loopback."""

import contextlib
import itertools
import signal
import socket
import time

import av
import numpy as np
import psutil
import pytest

from hpq_device.capture import decoder, sources
from hpq_device.capture.decoder import Decoder
from hpq_device.capture.decoding import usb
from hpq_device.capture.decoding.clocks import LiveClock
from hpq_device.capture.decoding.request import Decoding, Request
from hpq_device.capture.decoding.video import Video
from hpq_device.capture.sources import parse_source, parse_streams
from hpq_edge.errors import UserError
from hpq_edge.settings import Settings
from testbed.cameras import PASSWORD, rtsp_camera, rtsp_faults
from testbed.commands import free_port, is_gone, refusal, running_daemon, wait_for
from testbed.media import ffmpeg, pictures, write_video
from tests.needs import needs

needs_rtsp = needs("mediamtx", "ffmpeg")


def first_frames(port, count, **request):
    """Waits for the camera at that port, and reads on one connection."""
    source = parse_source(f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam")
    with contextlib.closing(Decoder(32)) as one:

        def read():
            try:
                return list(itertools.islice(one.frames(Request(source, **request)), count))
            except UserError as error:
                assert "gave no frame" not in str(error)

        return wait_for(read)


@needs_rtsp
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_an_rtsp_camera_is_waited_for_and_reopened_after_each_fault(state, tmp_path, codec):
    faults = [fault for fault, _, _ in rtsp_faults(state, tmp_path, codec)]
    assert faults == ["down at the start", "frozen", "decoder killed", "killed"]


@needs_rtsp
@pytest.mark.parametrize("cap", [0, 10])
def test_a_still_camera_read_in_bursts_keeps_its_frames_their_times_and_each_movement(tmp_path, cap):
    still, visitor = pictures(2, size=128, step=20)
    video = write_video(tmp_path / "still.mp4", ([still] * 27 + [visitor] * 3) * 60, rate=25)
    with rtsp_camera(tmp_path, port := free_port(), video):
        got = first_frames(port, 90 - 4 * cap, fps=cap, repeats=True)
    steps = np.diff([frame.position for frame in got])
    assert np.median(np.diff([frame.time for frame in got]) / steps) == pytest.approx(1 / 25, abs=0.002)
    assert 2 < steps.mean() < 4 if cap else (steps == 1).all()
    assert sum(not frame.is_repeat for frame in got) >= 4
    assert sum(frame.is_repeat for frame in got) > len(got) / 2


@needs_rtsp
def test_a_camera_is_not_given_up_while_its_next_key_frame_is_awaited(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "CAMERA_SILENCE_SECONDS", 4)
    options = ("-f", "lavfi", "-i", "testsrc=s=128x96:r=10:d=60", "-g", 80, "-sc_threshold", 0, "-pix_fmt", "yuv420p")
    with rtsp_camera(tmp_path, port := free_port(), ffmpeg(*options, "-bf", 0, tmp_path / "rare.mp4")):
        time.sleep(1.5)  # the first key frame has passed
        got = first_frames(port, 10)
    assert np.median(np.diff([frame.time for frame in got])) == pytest.approx(0.1, abs=0.01)


def test_a_decoder_that_waits_for_ever_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "CAMERA_SILENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, contextlib.closing(Decoder(32)) as one:
        with pytest.raises(UserError, match="gave no frame"):
            next(one.frames(Request(parse_source(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/x"))))
        assert len(list(one.frames(Request(parse_source(str(write_video(tmp_path / "a.mp4", pictures(5)))))))) == 5


def test_a_usb_camera_is_reopened_by_its_id(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CAMERAS_BY_ID", tmp_path)
    for name, number in (("usb-Other", 96), ("usb-Acme", 97)):
        (tmp_path / name).symlink_to(f"/dev/video{number}")
    source = sources.by_device_id(parse_source("camera97"))
    assert (source.location, source.shown) == (str(tmp_path / "usb-Acme"), "/dev/video97")


def test_an_unplugged_camera_is_waited_for(state):
    with running_daemon(state, "--stream", "cam=/dev/v4l/by-id/usb-No_Such_Camera") as server:
        wait_for(lambda: "No frames are coming from cam" in server.get("/healthz").text)
        assert server.process.poll() is None


def test_a_buffer_that_the_driver_emptied_costs_only_its_frame(tmp_path):
    class DamagingContainer:
        def __init__(self, container):
            self.container = container
            self.close = container.close

        def demux(self, stream):
            for number, packet in enumerate(self.container.demux(stream)):
                yield from [av.Packet(), packet] if number == 5 else [packet]

    path = write_video(tmp_path / "clip.mp4", pictures(20))
    with Video(Decoding(Request(parse_source("camera0")), 32), str(path)) as video:
        clock = LiveClock(video.stream)
        video.container = DamagingContainer(video.container)
        assert len(list(video.frames(clock))) == 20


@pytest.mark.parametrize(
    ("mode", "tried"),
    [
        ([], [{"input_format": "mjpeg", "video_size": "1280x720"}, {"video_size": "640x480"}]),
        (["camera97=YUYV 800x600@15"], [{"input_format": "yuyv422", "video_size": "800x600", "framerate": "15"}]),
    ],
)
def test_a_usb_camera_is_asked_for_a_mode_and_an_odd_number_is_explained(monkeypatch, mode, tried):
    asked, real_open = [], av.open
    monkeypatch.setattr(
        av, "open", lambda *words, **named: asked.append(named["options"]) or real_open(*words, **named)
    )
    [source] = parse_streams(Settings(stream="camera97", camera_mode=mode).daemon, {})
    with pytest.raises(UserError, match="metadata node"):
        next(usb.frames(Decoding(Request(source), 32)))
    assert asked == tried


@needs("gst-launch-1.0")
def test_csi_goes_through_gstreamer(state):
    pipeline = "csi_pipeline=videotestsrc is-live=true pattern={sensor} ! video/x-raw,width=320,height=240"
    with running_daemon(state, "--stream", "csi18", "--set", pipeline, "--no-train") as server:
        wait_for(lambda: server.frames() > 20)
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert "pattern=18" in family[-1].cmdline()
        family[-1].send_signal(signal.SIGSTOP)  # even one that hangs is ended
    wait_for(lambda: all(map(is_gone, family)), 30)
    broken = ("--set", "csi_pipeline=nosuchsrc")
    assert "nosuchsrc" in refusal("daemon", "--once", "--stream", "csi0", *broken, "--state", state, "--port", 0)


@needs("gst-launch-1.0")
def test_a_gstreamer_pipeline_is_let_shut_down_before_the_daemon_ends(state, tmp_path, monkeypatch):
    monkeypatch.setenv("GST_DEBUG", "GST_STATES:4")
    monkeypatch.setenv("GST_DEBUG_FILE", str(tmp_path / "states.log"))
    with running_daemon(state, "--stream", "csi0", "--set", "csi_pipeline=videotestsrc is-live=true") as server:
        wait_for(server.frames)
    lines = (tmp_path / "states.log").read_text().splitlines()
    assert any("<videotestsrc0>" in line and "READY to NULL" in line for line in lines)
