import socket
import subprocess
import threading

import pytest

from hpq_server.client import Client, ServerError
from testbed.commands import cli, ingest, refusal, running_daemon, wait_for
from testbed.faults import check_whole
from testbed.media import pictures, write_video


def test_a_backup_of_a_busy_daemon_is_whole_private_and_goes_on_as_a_state_folder(state, tmp_path):
    video = write_video(tmp_path / "clip.mp4", pictures(150) * 10)
    with running_daemon(state, "--stream", video, "--fps", 200, "--no-train") as server:
        before = wait_for(server.frames)
        cli("backup", "--out", tmp_path / "copy", "--state", state)
        with Client(str(server.base_url)) as client:
            client.backup(tmp_path / "copy.tar")
    (unpacked := tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "copy.tar"], cwd=unpacked, check=True)
    assert before <= check_whole(tmp_path / "copy").frames <= check_whole(unpacked).frames
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
    assert not (state / "unfinished-backup").exists()
    assert ingest(tmp_path / "copy", video)["frames"] == 1500
    assert "not empty" in refusal("backup", "--out", tmp_path / "copy", "--state", state)
    assert "inside the state" in refusal("backup", "--out", state / "copy", "--state", state)


def test_a_backup_that_breaks_off_leaves_the_earlier_one(tmp_path):
    (tmp_path / "copy.tar").write_bytes(b"earlier")

    def break_off(listener):
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=break_off, args=(listener,)).start()
        with Client(f"127.0.0.1:{listener.getsockname()[1]}") as client, pytest.raises(ServerError, match="broke off"):
            client.backup(tmp_path / "copy.tar")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
