"""Files as users really save them."""

import subprocess

import numpy as np
import pytest
from PIL import Image

from hpq_device.capture.finite import file_frames
from hpq_edge.errors import UserError
from hpq_edge.images import scale, to_jpeg
from hpq_edge.regions import Region
from testbed.commands import attempt, cli, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video
from tests.needs import needs

UPRIGHT = pictures(1, scene=1, size=256)[0][:192]


def test_odd_images_get_one_code_through_the_command_a_folder_and_http(shared_data, state):
    records = cli("encode", shared_data / "odd", "--state", state)
    assert len(records) == len(list((shared_data / "odd").glob("*/*")))
    with running_daemon(state, "--stream", shared_data / "odd", "--no-train") as server:
        wait_for(lambda: server.frames() == len(records))
        assert [run["code"] for run in server.runs()] == [r["code"] for r in records]
        for record in records:
            with open(record["source"], "rb") as file:  # noqa: PTH123
                assert server.post("/v1/encode", content=file.read()).json()["code"] == record["code"]


def test_names_and_extensions_change_nothing(state, tmp_path):
    (folder := tmp_path / "Bäume 木").mkdir()
    for name in ("plain.png", "LOUD.PNG", "wrong.jpg", "wrong.mp4", "grün ☀.png", "not text \udcff.png", ".hidden.png"):
        Image.fromarray(UPRIGHT).save(folder / name, "PNG")
    write_video(tmp_path / "clip.mp4", [UPRIGHT] * 3).rename(folder / "video.jpg")
    (folder / "Thumbs.db").write_bytes(b"clutter")
    records = cli("encode", folder, "--state", state)
    assert len(records) == 6 + 3
    assert len({tuple(record["code"]) for record in records if "video" not in record["source"]}) == 1
    assert cli("daemon", "--once", "--no-train", "--stream", folder, "--state", state, "--port", 0)[0]["frames"] == 9


@needs("ffmpeg")
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("region", [None, Region("120x50%+20+25%")], ids=["whole", "region"])
def test_a_phones_video_is_upright_and_so_is_its_region(tmp_path, turns, region):
    import av

    write_video(tmp_path / "sensor.mp4", [np.rot90(UPRIGHT, -turns)] * 2)
    with av.open(str(tmp_path / "sensor.mp4")) as source, av.open(str(tmp_path / "phone.MOV"), "w", "mov") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(90 * turns)
        for packet in source.demux():
            packet.stream = stream
            target.mux([packet] * (packet.dts is not None))
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "phone.MOV", "-frames:v", "1", "shown.png"], cwd=tmp_path, check=True
    )
    expected = scale(np.ascontiguousarray(UPRIGHT[48:144, 20:140]) if region else UPRIGHT, 64)
    for name in ("phone.MOV", "shown.png"):
        assert np.abs(next(file_frames(tmp_path / name, 64, region=region)).pixels.astype(int) - expected).mean() < 8


def test_each_stream_has_its_own_region_and_scenes(state, tmp_path):
    left, right = pictures(100, 0, size=128), pictures(50, 1, size=128) + pictures(50, 2, size=128)
    video = write_video(tmp_path / "both.mp4", np.concatenate([left, right], axis=2))
    streams = ("--stream", f"belt={video}", "--stream", f"yard={video}", "--state", state, "--port", 0)
    cli("daemon", "--once", "--no-train", *streams, "--region", "belt=50%x100%+0+0", "--region", "yard=128x128+128+0")
    assert [(event["stream"], event["frame"]) for event in cli("events", "--state", state)] == [("yard", 50)]
    (query := tmp_path / "query.jpg").write_bytes(to_jpeg(np.hstack([left[70], right[70]])))
    [record] = cli("search", query, "--region", "128x128+128+0", "--state", state)
    assert (record["hits"][0]["stream"], record["hits"][0]["frame"] >= 50) == ("yard", True)
    assert "no stream has that name" in refusal("daemon", *streams, "--region", "door=9x9+0+0")
    assert "regions" in refusal("doctor", *streams, "--region", "door=9x9+0+0")

    both = ("--region", "yard=128x128+128+0", "--region", "belt=50%x100%+0+0", "--state", state)
    assert cli("search", query, "--stream", "yard", *both)[0]["hits"][0] == record["hits"][0]
    assert "one region only" in refusal("encode", query, *both)
    whole, cut, assigned = (
        cli("encode", query, *options, "--state", state)
        for options in ((), ("--region", "yard=128x128+128+0"), ("--set", "region=128x128+128+0"))
    )
    assert whole != cut == assigned


def test_images_that_a_region_misses_are_named_and_counted(state, tmp_path):
    folder = write_folder(tmp_path / "photos", pictures(2))
    options = ("--stream", f"door = {folder}", "--region", "door = 50x50+900+0", "--state", state, "--port", 0)
    told = attempt("daemon", "--once", *options).stderr
    assert f"Skipped: {folder}/1.jpg: The region" in told
    assert "Skipped 2 of the 2 files" in told


@pytest.mark.parametrize("text", ["10,10,50,50", "0.5x0.5+0+0", "50x50+300+0", "0x0+0+0"])
def test_a_region_that_cannot_be_meant_is_refused(text):
    with pytest.raises(UserError):
        Region(text).box(256, 192)


def test_files_that_are_still_being_written_are_stored_once_and_whole(state, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    video, photo = write_video(tmp_path / "clip.mkv", pictures(140, size=256)).read_bytes(), to_jpeg(UPRIGHT)
    with (
        running_daemon(state, "--stream", folder, "--no-train") as server,
        (folder / "a.jpg").open("wb", 0) as slow_photo,
        (folder / "b.mkv").open("wb", 0) as slow_video,
    ):
        slow_photo.write(photo[:2000])
        slow_video.write(video[: len(video) // 2])
        assert wait_for(lambda: server.frames()) < 140
        slow_photo.write(photo[2000:])
        slow_video.write(video[len(video) // 2 :])
        wait_for(lambda: server.frames() >= 141)
    assert cli("daemon", "--once", "--no-train", "--stream", folder, "--state", state, "--port", 0)[0]["frames"] == 141
