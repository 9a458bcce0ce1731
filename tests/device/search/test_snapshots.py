"""A whole snapshot is cut to each stream's region, through every interface."""

import numpy as np
import pytest

from hpq_edge.images import scale, to_jpeg
from hpq_edge.regions import StreamRegion
from testbed.commands import cli, ingest, running_daemon, wait_for
from testbed.media import pictures, write_folder

LEFT, RIGHT = pictures(12, 0, size=128, step=30), pictures(12, 2, size=128, step=30)
SNAPSHOTS = np.concatenate([LEFT, RIGHT], axis=2)


@pytest.mark.parametrize(
    ("size", "box"),
    [
        ((1920, 1080), (100, 50, 1060, 590)),
        ((640, 360), (33, 17, 353, 197)),  # a smaller snapshot
        ((960, 540), (0, 0, 960, 540)),  # the region itself, cut already
        ((128, 128), (0, 0, 128, 128)),  # a thumbnail
        ((300, 400), (0, 0, 300, 400)),  # something else
    ],
)
def test_only_a_whole_snapshot_is_cut(size, box):
    assert StreamRegion("960x540+100+50", (1920, 1080), model_size=128).box(*size) == box


def test_a_snapshot_is_found_in_the_streams_region_and_so_is_a_picture_that_is_cut_already(state, tmp_path):
    folder, settings = write_folder(tmp_path / "yard", SNAPSHOTS), tmp_path / "settings.toml"
    settings.write_text("region = 'yard=128x128+128+0'")
    ingest(state, folder, "--config", settings)
    ingest(state, write_folder(tmp_path / "road", pictures(12, 1, size=200)))
    cut = write_folder(tmp_path / "cut", RIGHT)
    for queries, options in ((folder, ("--config", settings)), (folder, ()), (cut, ())):
        firsts = [record["hits"][0] for record in cli("search", queries, *options, "--state", state)]
        assert [(hit["stream"], hit["frame"]) for hit in firsts] == [("yard", frame) for frame in range(12)]
    typed = cli("encode", folder, "--region", "128x128+128+0", "--state", state)
    assert cli("encode", folder, "--config", settings, "--state", state) == typed


def test_over_http_a_snapshot_finds_its_frame_and_makes_a_watch_that_fires(state, tmp_path):
    folder = write_folder(tmp_path / "yard", SNAPSHOTS[:6])
    with running_daemon(state, "--stream", folder, "--region", "50%x100%+50%+0", "--no-train") as server:
        wait_for(lambda: server.frames() == 6)
        assert server.post("/v1/search", content=to_jpeg(SNAPSHOTS[4])).json()["hits"][0]["frame"] == 4
        night = scale(pictures(1, 3, size=256)[0], 128)
        server.put("/v1/watches/night", content=to_jpeg(np.hstack([LEFT[0], night])))
        write_folder(folder / "later", [np.hstack([RIGHT[3], night])])
        wait_for(lambda: server.get("/v1/watches").json()["watches"][0]["matching"] == ["yard"], 30)
