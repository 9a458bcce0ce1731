import subprocess

from hpq_server.client import Client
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
