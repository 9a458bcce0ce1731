"""Decoding files, and the way of their frames from the decoder process to the queue."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

from hpq_device.capture import queue
from hpq_device.capture.decoder import Decoder
from hpq_device.capture.finite import file_frames, source_frames
from hpq_device.capture.queue import FrameQueue
from hpq_device.capture.readers import ReaderOptions, new_reader
from hpq_device.capture.sources import parse_source
from hpq_device.records import Frame
from hpq_device.store.folder import State
from hpq_edge.errors import UserError
from hpq_edge.images import scale
from hpq_edge.settings import DaemonSettings
from testbed.commands import refusal, wait_for
from testbed.media import pictures, write_folder, write_video


def test_a_folder_is_read_in_natural_order_past_clutter_and_bad_images(tmp_path):
    folder = write_folder(tmp_path / "photos", pictures(11))
    (folder / "1.jpg").rename(folder / "1.JPG")
    for name in ("3b.jpg", "._4.jpg", "notes.txt"):
        (folder / name).write_text("not an image")
    (folder / "loop").symlink_to(folder)
    names = [frame.source.rpartition("/")[2] for frame in source_frames([parse_source(str(folder))], 32)]
    assert [name.lower() for name in names] == [f"{number}.jpg" for number in range(11)]


def test_the_decoders_scaling_is_close_to_the_reference(tmp_path):
    originals = pictures(20, scene=1, size=256)
    frames = list(file_frames(write_video(tmp_path / "clip.mp4", originals), 128))
    assert [frame.position for frame in frames] == list(range(20))
    assert frames[15].time - frames[0].time == pytest.approx(1, abs=1e-3)
    errors = frames[7].pixels.astype(int) - scale(originals[7], 128)
    assert np.abs(errors @ [0.299, 0.587, 0.114]).mean() < 2.5
    assert np.abs(errors).mean() < 5  # colour stays at the video's half resolution


@pytest.mark.parametrize("name", ["notes.mp4", "notes.txt", "notes"])
def test_a_file_that_is_not_video_is_refused(tmp_path, name):
    (tmp_path / name).write_text("Dear diary,\n" * 500)
    with pytest.raises(UserError, match="not a readable video"):
        list(file_frames(tmp_path / name, 32))


def test_a_live_stream_drops_its_oldest_frames_but_no_movement(monkeypatch):
    monkeypatch.setattr(queue, "LIVE_QUEUE_FRAMES", 4)
    frames = FrameQueue(threading.Event())
    for position in range(7):
        frames.put(Frame(None, 0, "", position, is_repeat=position > 0), may_drop=True)
    delivery = frames.take()
    assert delivery.dropped == 3
    assert [(frame.position, frame.is_repeat) for frame in delivery.frames] == [
        (3, False),
        (4, True),
        (5, True),
        (6, True),
    ]


def read_whole(path):
    """The frames that the daemon's reader gives of a file or folder."""
    options = ReaderOptions(State(path.with_name("no state")), DaemonSettings(), once=True, wake=threading.Event())
    reader = new_reader(parse_source(str(path)), options, 32)
    reader.start()
    frames = []
    while not reader.drained:
        wait_for(options.wake.is_set)
        delivery = reader.queue.take()
        frames += delivery.frames
        assert not delivery.dropped
    return frames


@pytest.mark.parametrize("stream", ["demo", "clip.mp4"])
def test_a_fault_in_the_decoder_is_not_blamed_on_the_source_and_the_demo_shows_it(state, tmp_path, stream):
    write_video(tmp_path / "clip.mp4", pictures(5))
    (tmp_path / "sitecustomize.py").write_text("import av; av.open = lambda file: None")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    said = refusal("daemon", "--once", "--stream", stream, "--state", state, "--port", 0, env=environment, cwd=tmp_path)
    assert "TypeError" in said
    assert "The fault is in hpq-edge" in said


def test_a_batch_of_images_loses_none_to_a_bad_file_a_video_or_a_crash(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "photos", pictures(80))
    (folder / "3.jpg").write_text("not an image")
    write_video(tmp_path / "clip.mp4", pictures(3)).rename(folder / "40.jpg")
    ask, asked = Decoder._ask, []

    def crashing_once(decoder, requests):
        ask(decoder, requests)
        asked.append(requests)
        if len(asked) == 1:
            decoder.kill()

    monkeypatch.setattr(Decoder, "_ask", crashing_once)
    (folder / "70.jpg").write_bytes((folder / "70.jpg").read_bytes()[:700])
    names = [int(Path(frame.source).stem) for frame in read_whole(folder)]
    assert names == sorted([*set(range(80)) - {3, 70}, 40, 40])


@pytest.mark.parametrize("seed", range(4))
def test_a_small_thing_in_a_single_frame_is_never_a_repeat(tmp_path, seed):
    rng, still = np.random.default_rng(seed), np.full((360, 640, 3), 110, np.uint8)
    images, visits = [still.copy() for _ in range(150)], set(rng.integers(5, 149, 8).tolist())
    for number in visits:
        top, left = rng.integers(340), rng.integers(620)
        images[number][top : top + 16, left : left + 16] = [(250, 250, 250), (200, 64, 110)][number % 2]  # as bright
    frames = list(file_frames(write_video(tmp_path / "clip.mp4", images), 128, repeats=True))
    moved = {frame.position for frame in frames if not frame.is_repeat}
    assert visits <= moved <= {0, *visits, *(number + 1 for number in visits)}


def test_a_file_waits_and_drops_nothing(tmp_path):
    frames = read_whole(write_video(tmp_path / "clip.mp4", pictures(150)))
    assert [frame.position for frame in frames] == list(range(150))


def test_a_tag_that_is_not_utf_8_does_not_stop_a_video(tmp_path):
    video = write_video(tmp_path / "clip.mkv", pictures(5), title="cafe!")
    video.write_bytes(video.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert len(list(file_frames(video, 32))) == 5
