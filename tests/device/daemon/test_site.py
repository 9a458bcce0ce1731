"""The default daemon on a small site: an RTSP camera, and a recorder's folder of mixed formats."""

import time

import numpy as np
import pytest

from hpq_edge.images import to_jpeg
from hpq_edge.times import local_time
from testbed.cameras import PASSWORD, rtsp_camera
from testbed.commands import cli, free_port, running_daemon, wait_for
from testbed.media import NOON, ffmpeg, modified_at, pictures, write_dav, write_folder, write_video
from tests.needs import needs

HOUR = 3600


def write_recordings(folder, scratch):
    """Returns each file with its pictures and its true start."""
    images = [pictures(30, scene, size=160, step=5) for scene in (0, 1, 3)]
    images.append([255 - np.rot90(image) for image in images[2]])
    plain = [write_video(scratch / f"{number}.mp4", clip, rate=10) for number, clip in enumerate(images)]
    folder.mkdir()
    tag = ("-metadata", f"creation_time={time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(NOON + 2 * HOUR))}")
    files = [
        ffmpeg("-i", plain[0], folder / "ch01_20240501_120000.ts"),
        write_dav(folder / "clip.dav", plain[1], NOON + HOUR, rate=10),
        ffmpeg("-i", plain[2], *tag, folder / "tagged.MP4"),
        modified_at(ffmpeg("-i", plain[3], "-f", "h264", folder / "raw.264"), NOON + 3 * HOUR + 3),
    ]
    return [(path, images[number], NOON + number * HOUR) for number, path in enumerate(files)]


@needs("mediamtx", "ffmpeg")
def test_every_frame_is_stored_once_at_its_true_time_and_found_by_picture_and_by_date(state, tmp_path):
    recordings = write_recordings(tmp_path / "recorder", tmp_path)
    seen, port, began = pictures(150, 2, size=160), free_port(), time.time()
    streams = (
        "--stream",
        f"front door=rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam",
        "--stream",
        tmp_path / "recorder",
    )
    with (
        rtsp_camera(tmp_path, port, write_video(tmp_path / "live.mp4", seen * 20)),
        running_daemon(state, *streams) as server,
    ):
        wait_for(lambda: server.status()["rounds"] and server.frames("front door") > 150, 240)
        assert server.status()["dropped"] == 0
        runs = server.runs()
        assert server.post("/v1/search", content=to_jpeg(seen[100])).json()["hits"][0]["stream"] == "front door"

    def times(stream):
        spans = [run for run in runs if run["stream"] == stream]
        return np.concatenate([np.linspace(r["time"], r["last_time"], r["last_frame"] - r["frame"] + 1) for r in spans])

    true_times = [start + frame / 10 for _, _, start in recordings for frame in range(30)]
    assert sorted(times("recorder")) == pytest.approx(true_times, rel=0, abs=0.002)
    live = times("front door")
    assert began < live[0] < live[-1] < time.time()
    assert (np.diff(live) > 0).all()
    assert live[-1] - live[0] == pytest.approx((len(live) - 1) / 15, abs=1)

    query = write_folder(tmp_path / "query", [seen[0]])
    assert {hit["stream"] for hit in cli("search", query, "--since", began, "--state", state)[0]["hits"]} == {
        "front door"
    }
    for path, images, start in recordings:
        write_folder(query, [images[12]])
        assert cli("search", query, "--state", state)[0]["hits"][0]["source"] == str(path)
        dates = ("--since", local_time(start + 1), "--until", local_time(start + 1))
        assert {hit["source"] for hit in cli("search", query, *dates, "--state", state)[0]["hits"]} == {str(path)}
