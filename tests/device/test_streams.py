import threading
from pathlib import Path

import numpy as np
import pytest

from hpq_device.capture import reader as readers
from hpq_device.capture.decoder import Decoder
from hpq_device.capture.files import file_frames, source_frames
from hpq_device.capture.reader import Reading, StreamReader
from hpq_device.capture.sources import parse_source
from hpq_edge.errors import UserError
from hpq_edge.images import scale
from tests.support import pictures, wait_for, write_folder, write_video


@pytest.mark.parametrize("password", ["plain", "p@ss#w/rd:1", "100%"])
def test_a_password_works_and_is_never_shown(password):
    from urllib.parse import unquote, urlsplit

    source = parse_source(f"door=rtsp://admin:{password}@cam.local:554/live?pwd=hunter2&channel=1")
    assert (source.name, source.shown) == ("door", "rtsp://cam.local:554/live?pwd=***&channel=1")
    assert unquote(urlsplit(source.location).password) == password
    assert password not in repr(source)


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


def started(source, once):
    reading = Reading(32, 0, once, False, threading.Event())
    reader = StreamReader("s", parse_source(source), reading, 0, lambda mark: (0, False))
    reader.start()
    return reader


def test_a_live_stream_drops_its_oldest_frames(monkeypatch):
    monkeypatch.setattr(readers, "QUEUE_FRAMES", 4)
    reader = started("demo", once=False)
    wait_for(lambda: reader._dropped > 2)
    reader.stop()
    frames, dropped = reader.take()
    assert [frame.position for frame in frames] == list(range(dropped, dropped + 4))


def taken_whole(reader):
    frames = []
    while not reader.drained:
        taken, dropped = wait_for(lambda: reader.reading.wake.is_set() and reader.take())
        frames += taken
        assert not dropped
    return frames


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
    names = [int(Path(frame.source).stem) for frame in taken_whole(started(str(folder), once=True))]
    assert names == sorted([*set(range(80)) - {3, 70}, 40, 40])


@pytest.mark.parametrize("seed", range(4))
def test_a_small_thing_in_a_single_frame_is_never_a_repeat(tmp_path, seed):
    rng, still = np.random.default_rng(seed), np.full((360, 640, 3), 110, np.uint8)
    images, visits = [still.copy() for _ in range(150)], set(rng.integers(5, 149, 8).tolist())
    for number in visits:
        top, left = rng.integers(340), rng.integers(620)
        images[number][top : top + 16, left : left + 16] = [(250, 250, 250), (200, 64, 110)][number % 2]  # as bright
    frames = list(file_frames(write_video(tmp_path / "clip.mp4", images), 128, repeats=True))
    moved = {frame.position for frame in frames if not frame.repeat}
    assert visits <= moved <= {0, *visits, *(number + 1 for number in visits)}


def test_a_file_waits_and_drops_nothing(tmp_path):
    reader = started(str(write_video(tmp_path / "clip.mp4", pictures(150))), once=True)
    assert [frame.position for frame in taken_whole(reader)] == list(range(150))


def test_a_tag_that_is_not_utf_8_does_not_stop_a_video(tmp_path):
    video = write_video(tmp_path / "clip.mkv", pictures(5), title="cafe!")
    video.write_bytes(video.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert len(list(file_frames(video, 32))) == 5
