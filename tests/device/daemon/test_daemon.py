import os
import signal
from pathlib import Path

import pytest

from hpq_device.capture import demo
from hpq_edge.images import to_jpeg
from testbed.commands import cli, is_gone, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video

QUICK = ("--port", 0, "--scope", "head")


@pytest.mark.slow
def test_the_whole_loop_on_a_video_and_a_restart(state, tmp_path):
    order = (0, 1, 2, 0)
    images = [image for scene in order for image in pictures(140, scene, size=256)]
    video = write_video(tmp_path / "tour.mp4", images)
    [status] = cli("daemon", "--once", "--stream", video, "--state", state, *QUICK)
    assert (status["frames"], status["dropped"], status["scenes"]) == (560, 0, 3)
    assert status["generation"] >= 1
    assert min(status["replay"].values()) > 0
    events = cli("events", "--state", state)
    changes = [
        (event["type"], event["frame"], event["scene"]) for event in events if event["type"] in ("shift", "return")
    ]
    assert changes == [("shift", 140, 2), ("shift", 280, 3), ("return", 420, 1)]
    assert {"round_accepted", "generation_live"} <= {event["type"] for event in events}

    later = write_video(tmp_path / "later.mp4", pictures(60, 3, size=256))
    [after] = cli("daemon", "--once", "--stream", video, "--stream", later, "--no-train", "--state", state, *QUICK)
    assert after["frames"] == 620
    assert [after[key] for key in ("generation", "replay", "rounds")] == [
        status[key] for key in ("generation", "replay", "rounds")
    ]

    queries = write_folder(tmp_path / "queries", [pictures(30, scene, size=256)[-1] for scene in range(4)])
    firsts = [record["hits"][0] for record in cli("search", queries, "-k", 3, "--state", state)]
    assert [order[hit["frame"] // 140] if hit["stream"] == "tour" else 3 for hit in firsts] == [0, 1, 2, 3]
    assert firsts[3]["generation"] > firsts[0]["generation"]


def test_the_demo_has_its_four_scenes(state):
    [status] = cli("daemon", "--once", "--stream", "demo", "--no-train", "--state", state, "--port", 0)
    assert (status["frames"], status["scenes"]) == (demo.ONE_TOUR, 4)


def test_a_watched_folder_a_second_daemon_and_a_kill(state, tmp_path):
    folder = write_folder(tmp_path / "inbox", pictures(5))
    (folder / "broken.jpg").write_text("nothing")
    with running_daemon(state, "--stream", folder, "--no-train") as server:
        wait_for(lambda: server.frames() == 5)
        (folder / "new.jpg").write_bytes(to_jpeg(pictures(1, 2)[0]))
        wait_for(lambda: server.frames() == 6)
        assert server.log.read_text().count("broken.jpg") == 1
        assert "Another daemon" in refusal("daemon", "--stream", "demo", "--state", state)
        assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        server.process.kill()
    assert cli("daemon", "--once", "--stream", folder, "--state", state, "--port", 0)[0]["frames"] == 6


@pytest.mark.slow
def test_a_folders_last_images_reach_the_pool_while_it_is_watched(state, tmp_path):
    folder = write_folder(tmp_path / "inbox", pictures(30, 1, size=128))
    with running_daemon(state, "--stream", folder, "--no-train") as server:
        wait_for(lambda: server.status()["pool"] >= 16, 60)


def test_a_killed_trainer_costs_no_frame_and_none_outlives_the_daemon(state):
    arguments = ("--stream", "demo", "--set", "round_samples=16")
    with running_daemon(state, *arguments) as server:
        trainer = wait_for(lambda: server.child("hpq_export.trainer"))
        os.kill(trainer.pid, signal.SIGKILL)
        wait_for(lambda: "round_failed" in server.get("/v1/events").text)
        status = server.status()
        assert status["generation"] == 0
        assert status["pool"] >= 16
        wait_for(lambda: server.frames() > status["frames"])
    with running_daemon(state, *arguments) as server:
        trainer = wait_for(lambda: server.child("hpq_export.trainer"))
        server.process.kill()
        wait_for(lambda: is_gone(trainer), 30)


@pytest.mark.slow
def test_real_clips_are_told_apart(shared_data, state, tmp_path):
    from hpq_device.capture.finite import file_frames

    names = ("hall", "terrace", "board")
    clips = [[frame.pixels for frame in file_frames(shared_data / f"videos/{name}.mp4", 256)][:200] for name in names]
    video = write_video(tmp_path / "joined.mp4", [image for clip in clips for image in clip])
    [status] = cli("daemon", "--once", "--stream", video, "--state", state, *QUICK)
    assert (status["frames"], status["scenes"]) == (600, 3)
    assert status["generation"] >= 1
    records = cli("search", write_folder(tmp_path / "queries", [clip[100] for clip in clips]), "--state", state)
    assert [record["hits"][0]["frame"] // 200 for record in records] == [0, 1, 2]
