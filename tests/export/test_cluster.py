"""Rounds on a real Ray cluster on loopback."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec
import psutil
import pytest

from hpq_edge.errors import UserError
from hpq_edge.job import Job, RoundFolder
from hpq_edge.settings import Settings
from hpq_export import cluster
from hpq_export.remote import RemoteRound
from testbed.commands import cli, free_port, process_family, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder
from testbed.rounds import samples


@contextlib.contextmanager
def ray_cluster(port):
    options = f"--head --block --node-ip-address 127.0.0.1 --port {free_port()} --ray-client-server-port {port}"
    options += " --include-dashboard false --disable-usage-stats --num-cpus 2 --object-store-memory 500000000"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:  # its sockets need a short path
        command = [Path(sys.executable).with_name("ray"), "start", *options.split(), "--temp-dir", logs]
        with process_family(command) as head:
            yield head


@pytest.mark.slow
def test_two_daemons_wait_for_a_cluster_and_then_share_it(state, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    for name, value in (("RAY_AUTH_MODE", "token"), ("RAY_AUTH_TOKEN", "0123456789abcdef" * 4)):
        monkeypatch.setenv(name, value)
    port, states = free_port(), [state, shutil.copytree(state, tmp_path / "second")]
    options = ("--trainer", f"ray://127.0.0.1:{port}", "--set", "round_samples=16", "--set", "head_steps=60")
    folders = [write_folder(tmp_path / f"photos{scene}", pictures(100, scene, size=128)) for scene in (0, 1)]
    assert "cannot be reached" in refusal("train", folders[0], "--state", state, *options)
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(running_daemon(state_folder, "--stream", folder, *options))
            for state_folder, folder in zip(states, folders, strict=True)
        ]
        for server in servers:
            wait_for(lambda server=server: "round_delayed" in server.get("/v1/events").text)
        head = stack.enter_context(ray_cluster(port))

        def trained():
            for child in (child for server in servers for child in psutil.Process(server.process.pid).children()):
                with contextlib.suppress(OSError):
                    assert "libtorch" not in Path(f"/proc/{child.pid}/maps").read_text()
            assert head.poll() is None
            assert not [server.log.read_text() for server in servers if "round_failed" in server.get("/v1/events").text]
            return all("round_accepted" in server.get("/v1/events").text for server in servers)

        wait_for(trained, 240)
    for state_folder in states:
        kinds = [event["type"] for event in cli("events", "--state", state_folder) if event["type"] != "novel"]
        assert kinds[:3] == ["round_delayed", "round_accepted", "generation_live"]
        assert min(cli("status", "--state", state_folder)[0]["replay"].values()) > 0


def test_the_device_refuses_what_a_cluster_wrongly_accepts(small_first, tmp_path, monkeypatch):
    def careless(address, inputs, progress):
        job = msgspec.json.decode(inputs[0], type=Job)
        wrecking = msgspec.structs.replace(job.training, gate=False, scope="backbone", backbone_rate=0.3, epochs=4)
        return RemoteRound().run(msgspec.json.encode(msgspec.structs.replace(job, training=wrecking)), *inputs[1:])

    monkeypatch.setattr(cluster, "_call", careless)
    folder, settings = RoundFolder(tmp_path), Settings(size=64, head_steps=4, teacher="none", precision="fp32")
    folder.write_job(
        Job(model=settings.model(), training=settings.training, parent=str(small_first)), samples(60) + samples(60, 2)
    )
    cluster.run_on_cluster(folder, lambda *_: None)
    assert folder.candidate.exists()
    assert not folder.outcome().accepted


def test_a_version_mismatch_names_both_sides(monkeypatch):
    pytest.importorskip("ray")
    from ray._private.utils import check_version_info

    def connect(*_, **__):
        check_version_info({"ray_version": "2.1.0", "python_version": "3.7.1"}, "Ray Client")

    monkeypatch.setattr("ray.init", connect)
    with pytest.raises(UserError, match=rf"2\.1\.0 Python: 3\.7\.1 .* Python: 3\.{sys.version_info.minor}"):
        cluster._call("ray://127.0.0.1:1", (), lambda *_: None)
