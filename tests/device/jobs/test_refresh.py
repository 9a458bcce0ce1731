"""Learning reaches what is stored, through the daemon and through `train`."""

import contextlib
import signal
import sqlite3
import subprocess
import sys

import pytest

from hpq_device.jobs.material import stored_samples
from hpq_device.models.cache import Models
from hpq_device.store import entries, generations, refresh
from hpq_device.store.folder import State
from hpq_edge.images import scale
from hpq_edge.settings import Settings
from testbed.commands import attempt, cli, ingest, running_daemon, wait_for
from testbed.media import pictures, write_folder

IMAGES = [image for scene in range(3) for image in pictures(30, scene, size=128, step=15)]
QUICK = ("--set", "head_steps=60", "--set", "gate=false", "--set", "precision=fp32")


def searched_by(state):
    """The generations that have entries."""
    return generations.with_entries(State(state).db)


def issued_codes(state, path):
    cli("codes", "--out", path, "--state", state)
    return path.read_bytes()


def daemon_after(preparation, state, *options):
    """Starts the daemon in a process that first runs some Python."""
    script = f"{preparation}\nimport runpy; runpy.run_module('hpq_edge', run_name='__main__')"
    return subprocess.Popen([sys.executable, "-c", script, "daemon", "--port", "0", "--state", state, *options])


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos", IMAGES)


def test_after_its_round_the_daemon_searches_all_it_stored_as_the_new_generation_does(state, photos, tmp_path):
    [status] = cli("daemon", "--once", "--stream", photos, "--state", state, "--port", 0, *QUICK)
    assert searched_by(state) == [status["generation"]] == [1]
    assert [event["type"] for event in cli("events", "--state", state)].count("archive_refreshed") == 1
    copies = write_folder(tmp_path / "copies", [scale(image, 200) for image in IMAGES[::9]])
    firsts = [record["hits"][0] for record in cli("search", copies, "--state", state)]
    assert [(hit["frame"] // 30, hit["match"], hit["generation"]) for hit in firsts] == [
        (frame // 30, True, 0) for frame in range(0, 90, 9)
    ]
    unseen = write_folder(tmp_path / "unseen", pictures(10, 3, size=128, step=15))
    assert not any(hit["match"] for record in cli("search", unseen, "--state", state) for hit in record["hits"])

    cli("export", "--state", state, "--out", tmp_path / "bundle")
    cli("generations", "import", tmp_path / "bundle", "--state", tmp_path / "other")
    for name in ("describer.safetensors", "sketch-maps.safetensors"):
        assert (tmp_path / "other/generations/0" / name).read_bytes() == (state / "generations/1" / name).read_bytes()


def test_train_refreshes_what_has_a_picture_and_a_roll_back_undoes_it(state, photos, tmp_path):
    ingest(state, photos)
    with contextlib.closing(sqlite3.connect(state / "state.sqlite")) as db, db:
        db.execute("DELETE FROM thumbnails WHERE id <= 10")
        db.execute("UPDATE thumbnails SET image = x'00' WHERE id = 11")
    before = issued_codes(state, tmp_path / "before.npy")
    cli("train", photos, "--state", state, *QUICK)
    assert [entry.generation for entry in entries.of_block(State(state).db, 1)] == [0] * 11 + [1] * 79
    assert issued_codes(state, tmp_path / "after.npy") == before
    assert cli("search", photos / "4.jpg", "--state", state)[0]["hits"][0]["frame"] == 4

    cli("generations", "use", 0, "--state", state)
    assert "unfinished" in attempt("status", "--state", state).stdout
    ingest(state, photos)
    assert "unfinished" not in attempt("status", "--state", state).stdout
    assert searched_by(state) == [0]


def test_a_refresh_that_is_killed_goes_on_where_it_stopped(state, small_first, photos):
    ingest(state, photos)
    cli("generations", "import", small_first, "--state", state)
    dies_in_its_second_write = """
import itertools, os
from hpq_device.store import refresh
refresh.STEP_PICTURES, store, calls = 25, refresh.store, itertools.count()
refresh.store = lambda *given: (store(*given), next(calls) and os.kill(os.getpid(), 9))"""
    killed = daemon_after(dies_in_its_second_write, state, "--once", "--no-train", "--stream", photos)
    assert killed.wait() == -signal.SIGKILL
    assert [entry.generation for entry in entries.of_block(State(state).db, 1)] == [0] * 65 + [1] * 25
    assert refresh.next_step(State(state).db).moments == list(range(65, 0, -1))
    assert len(cli("search", photos / "4.jpg", "-k", 200, "--state", state)[0]["hits"]) == 90
    ingest(state, photos)
    assert searched_by(state) == [1]


def test_a_daemon_that_has_saved_up_its_time_trains_the_backbone_on_the_archive(state, photos):
    options = ("--stream", photos, "--set", "round_samples=50", "--set", "training_share=1", "--set", "teacher=none")
    with running_daemon(state, *options, "--set", "epochs=2", *QUICK):
        wait_for(lambda: searched_by(state) == [2], 200)
    first, head, backbone = (Models(State(state)).manifest(number).backbone_sha256 for number in range(3))
    assert first == head != backbone


def test_a_round_gets_thumbnails_with_their_times_so_that_a_deletion_can_withdraw_it(state, photos):
    ingest(state, photos)
    moments = {round(hit["time"], 3) for hit in cli("search", photos / "0.jpg", "-k", 90, "--state", state)[0]["hits"]}
    material = stored_samples(State(state).db, Settings(archive_samples=40).training, pool=False)
    chosen = [(sample.archived, sample.stream, sample.time in moments) for sample in material]
    assert chosen == [(True, "photos", True)] * 40
