import numpy as np

from testbed.commands import cli, refusal
from testbed.media import pictures, write_folder, write_video

ROAD = np.array(pictures(120, 1, size=128))
BLOCKED = ROAD[:30].copy()
BLOCKED[:, 20:120, 14:114] = pictures(1, 3, size=100)[0]


def stream(state, video):
    cli("daemon", "--once", "--no-train", "--stream", f"yard={video}", "--state", state, "--port", 0)
    return [(event["type"], event["frame"]) for event in cli("events", "--state", state) if event["stream"]]


def test_a_watch_starts_and_stops_across_a_restart_and_another_backbone(state, small_first, tmp_path):
    examples = write_folder(tmp_path / "examples", BLOCKED[::10])
    assert cli("watches", "add", "blocked", examples, "--state", state) == [{"name": "blocked", "examples": 3}]
    assert stream(state, write_video(tmp_path / "a.mp4", [*ROAD[:50], *BLOCKED[:15]])) == [("watch_started", 50)]
    assert cli("watches", "--state", state)[0]["matching"] == ["yard"]
    cli("generations", "import", small_first, "--state", state)
    assert stream(state, write_video(tmp_path / "b.mp4", [*BLOCKED[15:], *ROAD[:50]]))[1:] == [("watch_stopped", 80)]
    assert "32 examples at most" in refusal("watches", "add", "many", tmp_path / "a.mp4", "--state", state)
    stream(state, write_video(tmp_path / "c.mp4", BLOCKED))
    assert "with dashes" in refusal("delete", "--since", 20260501, "--state", state)
    cli("delete", "--stream", "yard", "--state", state)
    assert [event["type"] for event in cli("events", "--state", state) if event["watch"]] == ["watch_stopped"]
    assert cli("status", "--state", state)[0]["deleted"] == 160
    cli("watches", "remove", "blocked", "--state", state)
    assert cli("watches", "--state", state) == []


def test_the_first_visitor_to_a_still_scene_is_novel(state, tmp_path):
    video = write_video(tmp_path / "a.mp4", [*[ROAD[0]] * 400, *[BLOCKED[0]] * 20, *[ROAD[0]] * 100])
    assert stream(state, video) == [("novel", 400)]


def test_a_moment_is_novel_the_first_time_only(state, tmp_path):
    video = write_video(tmp_path / "a.mp4", [*ROAD, *ROAD, *BLOCKED[:20], *ROAD, *BLOCKED[:20], *ROAD])
    assert stream(state, video) == [("novel", 240)]
