import errno
import random
import shutil
import sqlite3
import subprocess
import sys

import pytest

from hpq_edge.images import to_jpeg
from testbed import faults
from testbed.commands import cli, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video
from tests.needs import needs

needs_compiler = needs("cc")  # to inject faults


@needs_compiler
def test_state_survives_kills_and_power_cuts(state, tmp_path):
    *_, last = faults.kills(state, tmp_path, 5, seed=1)
    assert last.frames > 0


@needs_compiler
def test_the_power_cut_really_loses_what_was_not_synced(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    faults.treat_as_synced(folder, synced := tmp_path / "synced")
    script = "import os; from pathlib import Path; from hpq_edge.files import write_whole as w; os.chdir('folder');"
    script += "w(Path('safe'), b'a' * 9999); Path('unsafe').write_bytes(b'a' * 9999)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=faults.with_shim(tmp_path, folder, synced=synced))
    faults.after_power_cut(folder, cut := tmp_path / "cut", synced, random.Random(0))
    assert [path.name for path in cut.iterdir() if path.read_bytes() == b"a" * 9999] == ["safe"]


@needs_compiler
def test_any_write_may_fail(state, tmp_path):
    went_on = list(faults.failed_writes(state, tmp_path, lambda writes: range(3, writes, writes // 5)))
    assert any(went_on)


@needs_compiler
def test_a_disk_that_turns_read_only_costs_no_frame_of_a_file(state, tmp_path):
    video, switch = write_video(tmp_path / "clip.mp4", pictures(150)), tmp_path / "switch"
    options = ("--stream", video, "--stream", "demo", "--fps", 50, "--no-train")
    with running_daemon(state, *options, env=faults.with_shim(tmp_path, state, switch=switch)) as server:
        wait_for(server.frames)
        switch.write_bytes(bytes(errno.EROFS))
        wait_for(lambda: "cannot be written" in server.get("/healthz").text)
        assert server.post("/v1/search", content=to_jpeg(pictures(1)[0])).json()["hits"]
        switch.unlink()
        wait_for(lambda: server.get("/healthz").status_code == 200)
        wait_for(lambda: server.stream_status("clip")["condition"] == "ended")
    [status] = cli("status", "--state", state)
    assert [stream["frames"] for stream in status["streams"] if stream["name"] == "clip"] == [150]
    assert status["dropped"] > 0


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=90m", "none", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk_takes_thumbnails_and_no_code_and_storing_resumes(state, small_disk, tmp_path):
    state, photos = shutil.copytree(state, small_disk / "state"), write_folder(tmp_path / "photos", pictures(140))
    with running_daemon(state, "--stream", photos, "--no-train", log_folder=tmp_path) as server:
        wait_for(lambda: server.frames() == 140)
        with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(65536))
        write_folder(photos / "later", pictures(140, 1))
        wait_for(lambda: server.frames() == 280)
        assert server.get("/v1/thumbnails/1").status_code == 404
        assert len(server.runs()) == 280
        (small_disk / "filler").unlink()
        wait_for((state / "reserve").exists)
        write_folder(photos / "last", pictures(3, 2))
        wait_for(lambda: server.frames() == 283)
        assert server.get("/v1/thumbnails/283").status_code == server.get("/healthz").status_code == 200


def test_a_read_only_state_can_be_searched_and_the_daemon_says_why_it_cannot_start(state, small_disk, tmp_path):
    state, photos = shutil.copytree(state, small_disk / "state"), write_folder(tmp_path / "photos", pictures(5))
    cli("daemon", "--once", "--no-train", "--stream", photos, "--port", 0, "--state", state)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert cli("status", "--state", state)[0]["frames"] == 5
    assert len(cli("search", photos / "0.jpg", "--state", state)[0]["hits"]) == 5
    assert "Read-only" in refusal("daemon", "--stream", "demo", "--port", 0, "--state", state)


@pytest.mark.parametrize("place", [0, 4096])
def test_a_damaged_database_is_reported_and_left_as_it_is(state, place):
    with sqlite3.connect(state / "state.sqlite") as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.close()
    with (state / "state.sqlite").open("r+b") as file:
        file.seek(place)
        file.write(b"?" * 8192)
    before = (state / "state.sqlite").read_bytes()
    assert "restore it" in refusal("daemon", "--stream", "demo", "--port", 0, "--state", state)
    assert (state / "state.sqlite").read_bytes() == before
    assert (state / "generations/0/encoder.onnx").exists()
