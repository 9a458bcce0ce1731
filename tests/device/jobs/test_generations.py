import contextlib
import sqlite3

import numpy as np
import pytest

from hpq_edge import bundle
from hpq_edge.images import to_jpeg
from testbed.commands import cli, ingest, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video
from testbed.rounds import run_round, samples

IMAGES = [image for scene in range(4) for image in pictures(30, scene, size=128, step=15)]


def kept(state):
    return {row["generation"]: row["kept"] for row in cli("generations", "--state", state)}


def test_a_retired_generations_codes_are_found_through_the_bridge_with_no_gap(state, small_first, tmp_path):
    photos, few = write_folder(tmp_path / "photos", IMAGES), ("--set", "kept_backbones=1")
    _, other = run_round(tmp_path / "round", small_first, samples(40), scope="backbone", epochs=2, gate=False)
    ingest(state, photos)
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


@pytest.mark.parametrize(
    "name",
    [bundle.ENCODER, *(pytest.param(name, marks=pytest.mark.slow) for name in (bundle.WEIGHTS, bundle.MANIFEST))],
)
def test_a_damaged_generation_gives_way_to_the_last_good_one(state, small_first, tmp_path, name):
    ingest(state, photos := write_folder(tmp_path / "photos", IMAGES[:5]))
    cli("generations", "import", small_first, "--state", state)
    ingest(state, write_folder(tmp_path / "more", IMAGES[40:43]))
    whole = (path := state / "generations/1" / name).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert ingest(state, write_folder(tmp_path / "last", IMAGES[80:82]))["generation"] == 0
    assert "generation_damaged" in [event["type"] for event in cli("events", "--state", state)]
    assert len(cli("search", photos / "0.jpg", "--state", state)[0]["hits"]) >= 7
    path.write_bytes(whole)
    cli("generations", "use", 1, "--state", state)
    assert kept(state) == {0: "whole", 1: "whole"}


def test_a_search_by_id_reaches_every_generation_when_the_thumbnail_is_gone(state, small_first, tmp_path):
    ingest(state, write_folder(tmp_path / "first", IMAGES[:60]), "--set", "thumbnails=false")
    cli("generations", "import", state / "generations/0", "--state", state)
    later = write_folder(tmp_path / "later", [image[::-1] for image in IMAGES[60:]] + [np.roll(IMAGES[40], 1, 1)])
    with running_daemon(state, "--stream", later, "--no-train") as server:
        wait_for(lambda: server.frames() == 121)
        hits = server.get("/v1/search?id=41&k=200").json()["hits"]
    assert len(hits) == 121
    assert hits[0]["id"] == 41
    assert next(hit["id"] for hit in hits if hit["generation"] == 1) == 121


@pytest.mark.slow
def test_a_damaged_bridge_stops_nothing_and_its_codes_are_still_found(state, tmp_path):
    photos, few = write_folder(tmp_path / "photos", IMAGES[::4]), ("--set", "kept_generations=2")
    cli("export", "--state", state, "--out", tmp_path / "bundle")
    ingest(state, photos)
    for _ in range(3):
        cli("generations", "import", tmp_path / "bundle", "--state", state, *few)
    assert kept(state) == {0: "bridged", 1: "whole", 2: "whole", 3: "whole"}
    (state / "generations/bridge.safetensors").write_bytes(b"damaged")
    ingest(state, photos, *few)
    assert kept(state) == {0: "bridged", 2: "whole", 3: "whole"}
    assert cli("search", photos / "7.jpg", "--state", state)[0]["hits"][0]["frame"] == 7


@pytest.mark.slow
def test_the_generations_that_clients_used_last_stay_whole(state, small_first):
    with running_daemon(state, "--stream", "demo", "--no-train") as server:
        for _ in range(5):
            cli("generations", "import", small_first, "--state", state)
        for number in (0, 1, 2, 0, 3):
            server.post(f"/v1/encode?generation={number}", content=to_jpeg(IMAGES[0]))
        for probe in ("1/ready", "1"):
            assert server.get(f"/v2/models/hpq/versions/{probe}").status_code == 200
    ingest(state, "demo", "--set", "kept_generations=2")
    assert {number for number, fate in kept(state).items() if fate == "whole"} == {0, 2, 3, 4, 5}


@pytest.mark.slow
def test_a_generation_of_another_size_gets_frames_decoded_at_its_size(state, small_first, tmp_path):
    folder = write_folder(tmp_path / "inbox", pictures(1))
    write_video(folder / "clip.mp4", pictures(150, 1, size=200) * 2)
    with running_daemon(state, "--stream", folder, "--fps", 20, "--every-frame", "--no-train") as server:
        wait_for(lambda: server.frames() > 1)
        cli("generations", "import", small_first, "--state", state)
        write_folder(folder / "later", pictures(20, 2, size=200))
        wait_for(lambda: server.frames() == 321)
        runs = server.runs()
    wanted = [[record["code"] for record in cli("encode", folder, "--generation", n, "--state", state)] for n in (0, 1)]
    for run in runs:
        assert all(code == run["code"] for code in wanted[run["generation"]][run["frame"] : run["last_frame"] + 1])
    assert {run["generation"] for run in runs if run["frame"] < 301} == {0, 1}
