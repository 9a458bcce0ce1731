"""A watched folder: each file is stored once, whatever happens to it or to the folder."""

import os
import shutil
import sqlite3
import subprocess
import time

import numpy as np
import pytest

from hpq_device.capture import folder_watch
from hpq_device.capture.folder_watch import FolderWatch
from hpq_edge.images import to_jpeg
from testbed.commands import attempt, cli, ingest, refusal, running_daemon, wait_for
from testbed.media import NOON, ffmpeg, modified_at, pictures, write_folder, write_video
from tests.needs import needs


@pytest.fixture
def folder(tmp_path):
    """Three photos and a video of twenty frames."""
    path = write_folder(tmp_path / "inbox", pictures(3))
    write_video(path / "clip.mp4", pictures(20, 1))
    return path


def test_a_file_that_is_renamed_moved_touched_or_linked_is_not_stored_again(state, folder):
    (folder / "latest.jpg").symlink_to("2.jpg")
    assert ingest(state, folder)["frames"] == 23
    (folder / "old").mkdir()
    (folder / "0.jpg").rename(folder / "old/first.jpg")
    modified_at(folder / "1.jpg", NOON)
    shutil.move(shutil.copy(folder / "clip.mp4", folder / "copy.mp4"), folder / "old/kept.mov")
    assert ingest(state, folder)["frames"] == 23
    moved = folder.rename(folder.with_name("elsewhere"))
    assert ingest(state, moved)["frames"] == 23


def test_a_folder_under_a_new_name_or_a_part_of_it_is_not_stored_again(state, folder):
    ingest(state, folder)
    cli("delete", "--stream", "inbox", "--state", state)
    (folder / "kept").mkdir()
    shutil.copy2(folder / "0.jpg", folder / "kept")
    assert ingest(state, folder)["frames"] == 23
    write_video(folder / "new.mp4", pictures(5, 50))
    assert ingest(state, f"recorder={folder}")["frames"] == 28
    assert ingest(state, folder / "clip.mp4")["frames"] == 28
    assert ingest(state, f"corner={folder / 'clip.mp4'}", "--region", "50%x50%+0+0")["frames"] == 48


def test_deleted_frames_come_back_only_when_the_user_asks(state, tmp_path):
    video = write_video(tmp_path / "clip.mp4", pictures(20))
    ingest(state, video)
    cli("delete", "--stream", "clip", "--state", state)
    video = video.rename(tmp_path / "renamed.mp4")
    told = attempt("daemon", "--once", "--stream", video, "--state", state, "--port", 0).stderr
    assert "--read-again" in told
    assert "stored already" not in told
    assert ingest(state, video)["frames"] == 20
    assert ingest(state, video, "--read-again", video)["frames"] == 40
    assert ingest(state, video)["frames"] == 40


def test_equal_snapshots_of_different_times_are_each_stored_once(state, tmp_path):
    (folder := tmp_path / "snapshots").mkdir()
    for second in range(40):
        (folder / f"20240501_1200{second:02}.jpg").write_bytes(to_jpeg(pictures(1)[0]))
    assert ingest(state, folder)["frames"] == 40
    (folder / "20240501_120000.jpg").rename(folder / "20240501_120100.jpg")  # as if the oldest was rotated away
    assert ingest(state, folder.rename(tmp_path / "moved"))["frames"] == 41


@needs("ffmpeg")
@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_a_video_that_grows_is_stored_once_on_one_clock(state, tmp_path, suffix):
    plain = write_video(tmp_path / "plain.mp4", pictures(150, size=128), rate=10)
    whole = ffmpeg("-i", plain, "-g", 10, "-bf", 3, tmp_path / f"whole.{suffix}").read_bytes()
    (folder := tmp_path / "inbox").mkdir()
    growing = folder / f"now.{suffix}"
    for step in range(1, 6):
        with growing.open("ab") as file:
            file.write(whole[file.tell() : len(whole) * step // 5])
        if step == 3:
            growing = growing.rename(folder / f"earlier.{suffix}")
        ingest(state, modified_at(growing, NOON + 100 * step).parent)
    cli("codes", "--out", tmp_path / "codes.npy", "--state", state)
    runs = np.load(tmp_path / "codes.npy")
    times = [np.linspace(run["time"], run["last_time"], run["last_frame"] - run["frame"] + 1) for run in runs]
    assert np.sort(np.concatenate(times)) - runs["time"][0] == pytest.approx(np.arange(150) / 10, abs=0.002)


def test_clutter_is_ignored_and_whatever_else_is_passed_over_is_counted(state, folder):
    for name in ("#recycle", "#snapshot", "$RECYCLE.BIN"):
        write_folder(folder / name, pictures(1, 2))
    (folder / "z.jpg").symlink_to("z.jpg")
    (folder / "clip.xyz").write_text("a format of some recorder's own")
    (folder / "broken.ts").write_text("not a video")
    with running_daemon(state, "--stream", folder, "--no-train") as server:
        wait_for(lambda: server.frames() == 23 and server.stream_status("inbox")["condition"] == "watching")
        assert server.stream_status("inbox")["skipped"] == 3
    assert "clip.xyz" in server.log.read_text()


def test_a_missing_folder_is_waited_for_while_the_other_streams_go_on(state, folder, tmp_path):
    share = tmp_path / "share"
    with running_daemon(state, "--stream", share, "--stream", "demo", "--no-train") as server:
        wait_for(lambda: "from share" in server.get("/healthz").text and server.frames("demo"))
        folder.rename(share)
        wait_for(lambda: server.frames("share") == 23 and server.get("/healthz").status_code == 200)
        share.rename(folder)
        wait_for(lambda: "cannot be read" in (server.stream_status("share")["problem"] or ""))
        write_folder(folder / "more", pictures(1, 2))
        folder.rename(share)
        wait_for(lambda: server.frames("share") == 24)
    assert "does not exist" in refusal("daemon", "--stream", "camra0", "--state", state)


def test_an_unmounted_share_is_not_taken_for_an_empty_folder(state, tmp_path):
    (share := tmp_path / "share").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "none", share], capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    try:
        ingest(state, write_folder(share, pictures(3)))
    finally:
        subprocess.run(["umount", share], check=True)
    with running_daemon(state, "--stream", share) as server:
        wait_for(lambda: "nothing is mounted" in (server.stream_status("share")["problem"] or ""))
        assert server.get("/healthz").status_code == 503


def test_files_that_are_rotated_away_unread_are_counted(state, tmp_path):
    photos = write_folder(tmp_path / "inbox/later", pictures(5))
    write_video(photos.with_name("first.mp4"), pictures(100))
    with running_daemon(state, "--stream", photos.parent, "--fps", 20, "--no-train") as server:
        wait_for(server.frames)
        (photos / "0.jpg").unlink()
        (photos / "1.jpg").unlink()
        (photos / "2.jpg").rename(photos / "renamed.jpg")
        wait_for(lambda: server.frames() == 103, 30)
        assert server.status()["dropped"] == 2


def test_a_photo_that_is_overwritten_all_the_time_is_read(state, tmp_path):
    (folder := tmp_path / "webcam").mkdir()
    images = iter(pictures(150) * 10)
    with running_daemon(state, "--stream", folder, "--no-train") as server:
        wait_for(lambda: (folder / "latest.jpg").write_bytes(to_jpeg(next(images))) and server.frames() >= 2, 60)


def test_a_new_file_among_many_is_found_without_looking_at_the_others(tmp_path, monkeypatch):
    for number in range(2000):
        (tmp_path / f"{number}.jpg").touch()
        modified_at(tmp_path / f"{number}.jpg", NOON)
    monkeypatch.setattr(folder_watch, "SWEEP_SHARE", 1e-9)
    watch = FolderWatch(str(tmp_path), None, patient=True)
    watch.look()
    watch.ready.clear()
    looked_at, real_stat = [], os.stat
    (tmp_path / "new.jpg").touch()
    monkeypatch.setattr(os, "stat", lambda path, **options: looked_at.append(path) or real_stat(path, **options))
    watch.look()
    assert len(looked_at) < 200
    time.sleep(folder_watch.QUIET_SECONDS)
    watch.look()
    assert list(watch.ready) == [str(tmp_path / "new.jpg")]


def test_the_record_of_files_that_have_left_is_bounded(state, tmp_path):
    folder, images = tmp_path / "snapshots", pictures(450, step=1)
    for start in range(0, 450, 150):
        shutil.rmtree(folder, ignore_errors=True)
        write_folder(folder / str(start), images[start : start + 150])
        ingest(state, folder, "--set", "archive_megabytes=1")
    assert ingest(state, folder, "--set", "archive_megabytes=1")["frames"] == 450
    assert sqlite3.connect(state / "state.sqlite").execute("SELECT count(*) FROM files").fetchone()[0] == 150 + 100
