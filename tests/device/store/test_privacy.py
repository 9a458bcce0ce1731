import os
import pickle
import socket

import pytest

from testbed.commands import attempt, cli, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder
from tests.device.store.test_deletion import pictures_on_disk


@pytest.mark.parametrize(("option", "stored"), [("--no-train", False), ("--train", True)])
def test_with_no_thumbnails_only_training_keeps_pictures(state, tmp_path, option, stored):
    photos = write_folder(tmp_path / "photos", pictures(12, size=128))
    with running_daemon(state, "--stream", photos, "--set", "thumbnails=false", option) as server:
        wait_for(lambda: server.frames() == 12)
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
