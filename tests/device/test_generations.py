import contextlib
import sqlite3

import numpy as np
import pytest

from hpq_device.search.calibration import calibrated
from hpq_edge import bundle
from hpq_edge.images import to_jpeg
from tests.support import cli, pictures, refusal, run_round, running_daemon, samples, wait_for, write_folder

IMAGES = [image for scene in range(4) for image in pictures(30, scene, size=128, step=15)]


def store(state, folder, *options):
    return cli("daemon", "--once", "--no-train", "--stream", folder, "--state", state, "--port", 0, *options)[0]


def kept(state):
    return {row["generation"]: row["kept"] for row in cli("generations", "--state", state)}


def test_a_retired_generations_codes_are_found_through_the_bridge_with_no_gap(state, small_first, tmp_path):
    photos, few = write_folder(tmp_path / "photos", IMAGES), ("--set", "kept_backbones=1")
    _, other = run_round(tmp_path / "round", small_first, samples(40), scope="backbone", epochs=2, gate=False)
    store(state, photos)
    with contextlib.closing(sqlite3.connect(state / "state.sqlite")) as db, db:
        db.execute("DELETE FROM thumbnails")
    with running_daemon(state, "--stream", photos, "--no-train", *few) as server:

        def own_scene_first():
            firsts = [server.post("/v1/search?k=1", content=to_jpeg(image)).json()["hits"][0] for image in IMAGES[::7]]
            return [hit["frame"] // 30 for hit in firsts] == [number // 30 for number in range(0, len(IMAGES), 7)]

        for newer in (small_first, other):  # the second bridge is fitted to the first
            number = cli("generations", "import", newer, "--state", state)[0]["generation"]
            while (state / f"generations/{number - 1}/encoder.onnx").exists():
                assert own_scene_first()
            assert own_scene_first()
        assert "was retired" in server.post("/v1/encode?generation=0", content=to_jpeg(IMAGES[5])).text
        assert server.get("/v1/search?id=6&k=1").json()["hits"][0]["id"] == 6
    assert kept(state) == {0: "bridged", 2: "whole"}
    assert sum(path.stat().st_size for path in (state / "generations/0").iterdir()) < 100_000
    assert "was retired" in refusal("generations", "use", 0, "--state", state)


def test_a_generation_that_a_client_asks_for_stays_whole(state, small_first):
    with running_daemon(state, "--stream", "demo", "--no-train", "--set", "kept_generations=2") as server:
        before = server.post("/v1/encode?generation=0", content=to_jpeg(IMAGES[0])).json()
        for _ in range(3):
            cli("generations", "import", small_first, "--state", state)
        wait_for(lambda: not (state / "generations/1/encoder.onnx").exists())
        assert server.post("/v1/encode?generation=0", content=to_jpeg(IMAGES[0])).json() == before


def test_a_fleet_shares_codes_through_a_plain_bundle_and_can_still_train(state, tmp_path):
    photos, other = write_folder(tmp_path / "photos", IMAGES), tmp_path / "other"
    cli("export", "--state", state, "--out", tmp_path / "bundle")
    assert cli("generations", "import", tmp_path / "bundle", "--state", other) == [{"generation": 0, "pinned": True}]
    assert cli("encode", photos, "--state", other) == cli("encode", photos, "--state", state)
    assert (other / "generations/0/codebooks.json").read_text() == (state / "generations/0/codebooks.json").read_text()
    assert cli("train", photos, "--state", other, "--scope", "head", "--set", "head_steps=60")[0]["accepted"]
    assert cli("status", "--state", other)[0]["generation"] == 0
    (tmp_path / "bundle/encoder.onnx").write_bytes(b"something else")
    assert "damaged" in refusal("generations", "import", tmp_path / "bundle", "--state", other)


@pytest.mark.parametrize("name", [bundle.ENCODER, bundle.WEIGHTS, bundle.MANIFEST])
def test_a_damaged_generation_gives_way_to_the_last_good_one(state, small_first, tmp_path, name):
    store(state, photos := write_folder(tmp_path / "photos", IMAGES[:5]))
    cli("generations", "import", small_first, "--state", state)
    store(state, write_folder(tmp_path / "more", IMAGES[40:43]))
    whole = (path := state / "generations/1" / name).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert store(state, write_folder(tmp_path / "last", IMAGES[80:82]))["generation"] == 0
    assert "generation_damaged" in [event["type"] for event in cli("events", "--state", state)]
    assert len(cli("search", photos / "0.jpg", "--state", state)[0]["hits"]) >= 7
    path.write_bytes(whole)
    cli("generations", "use", 1, "--state", state)
    assert kept(state) == {0: "whole", 1: "whole"}


def test_calibration_keeps_each_order_and_lets_the_very_picture_lead():
    rng = np.random.default_rng(0)
    distances = np.sort(rng.random((3, 40))) * [[1], [0.01], [1]]  # the second head finds everything near
    unlikeness = rng.normal([[0.4], [0.9], [0.8]], 0.05, (3, 40))
    unlikeness[2, 0] = 0.01
    together = calibrated(distances.ravel(), unlikeness.ravel(), np.array([40, 40, 40])).reshape(3, 40)
    assert (np.diff(together) >= 0).all()
    assert together[2, 0] == together.min()
    assert together[0].max() < together[1].min()
