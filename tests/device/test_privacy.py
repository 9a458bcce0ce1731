import os
import pickle
import socket
import time

import pytest

from tests.support import attempt, cli, pictures, refusal, running_daemon, wait_for, write_folder

JPEG_START = b"\xff\xd8\xff\xe0\x00\x10JFIF"


def pictures_on_disk(state):
    return sum(path.read_bytes().count(JPEG_START) for path in state.rglob("*") if path.is_file())


def test_deleting_through_a_running_daemon_leaves_no_picture_in_any_file(state, tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(100, size=128))
    with running_daemon(state, "--stream", photos, "--set", "round_samples=16") as server:
        wait_for((state / "round/job.json").exists)
        assert pictures_on_disk(state) > 100
        assert "No stream is called" in refusal("delete", "--stream", "fotos", "--state", state)
        assert cli("delete", "--stream", "photos", "--state", state)[0]["frames"] == 100
        assert pictures_on_disk(state) == 0
        assert server.get("/v1/codes").json() == {"codes": [], "next": 100, "evicted": True}
        since = time.time()
        write_folder(photos / "more", pictures(3, 2))
        assert len(wait_for(lambda: (runs := server.get("/v1/codes").json()["codes"])[2:] and runs)) == 3
        assert cli("delete", "--until", since, "--state", state)[0]["frames"] == 0
    assert cli("daemon", "--once", "--stream", photos, "--state", state, "--port", 0)[0]["frames"] == 103


@pytest.mark.parametrize(("option", "stored"), [("--no-train", False), ("--train", True)])
def test_with_no_thumbnails_only_training_keeps_pictures(state, tmp_path, option, stored):
    photos = write_folder(tmp_path / "photos", pictures(12, size=128))
    with running_daemon(state, "--stream", photos, "--set", "thumbnails=false", option) as server:
        wait_for(lambda: server.get("/v1/status").json()["frames"] == 12)
        assert server.get("/v1/thumbnails/1").status_code == 404
        assert server.get("/v1/search?id=1").json()["hits"][0]["id"] == 1
    assert bool(pictures_on_disk(state)) == stored


def test_an_empty_folder_that_becomes_the_state_is_made_private(first_state, tmp_path):
    (folder := tmp_path / "open").mkdir(mode=0o755)
    cli("generations", "import", first_state / "generations/0", "--state", folder)
    assert folder.stat().st_mode & 0o077 == 0


def test_loading_weights_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (weights := tmp_path / "weights.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    assert "plain weights" in refusal(
        "export", "--state", tmp_path / "s", "--out", tmp_path, "--set", f"weights={weights}"
    )
    assert not (tmp_path / "sprung").exists()


@pytest.mark.usefixtures("first_state")
def test_cached_weights_need_no_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        assert attempt("export", "--state", tmp_path / "s", "--out", tmp_path, env=environment).returncode == 0
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()
