import itertools
import json
import os
import signal
import socket
import subprocess
import time

import pytest

from testbed.commands import attempt, cli, free_port, is_gone, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video
from tests.needs import needs


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_no_child_outlives_the_daemon_even_a_hung_one(state, tmp_path, ending):
    video = write_video(tmp_path / "clip.mp4", pictures(150) * 10)
    with running_daemon(state, "--stream", video, "--fps", 100, "--set", "round_samples=16") as server:
        children = [
            wait_for(lambda m=m: server.child(m)) for m in ("hpq_device.capture.decoding", "hpq_export.trainer")
        ]
        time.sleep(0.5)
        for each in children:
            each.suspend()
        server.process.send_signal(ending)
        assert server.process.wait(30) == (0 if ending == signal.SIGTERM else -ending)
        wait_for(lambda: all(map(is_gone, children)), 30)


def test_a_decoder_that_crashes_costs_one_file(state, tmp_path):
    folder = write_folder(tmp_path / "inbox", pictures(1))
    write_video(folder / "-long.mp4", pictures(150, size=128) * 2)
    with running_daemon(state, "--stream", folder, "--fps", 100, "--no-train") as server:
        wait_for(lambda: server.frames() > 1)
        server.child("hpq_device.capture.decoding").send_signal(signal.SIGSEGV)
        wait_for(lambda: "decoder crashed" in server.log.read_text())
        write_folder(folder / "more", pictures(1, 2))
        wait_for(lambda: "more/0.jpg" in server.post("/v1/search?k=999", content=(folder / "0.jpg").read_bytes()).text)


@needs("faketime")
def test_a_clock_that_jumps_changes_no_order(state, tmp_path):
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    (clock := tmp_path / "clock").write_text("-50y")
    faked = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1"}
    faked["FAKETIME_DONT_FAKE_MONOTONIC"] = "1"
    with running_daemon(state, "--stream", "demo", "--no-train", env={**os.environ, **faked}) as server:
        for offset in ("+5y", "-20y", "+0"):
            enough = server.frames() + 30
            wait_for(lambda enough=enough: server.frames() > enough)
            (tmp_path / "next").write_text(offset)
            (tmp_path / "next").replace(clock)
        runs = server.runs()
        assert server.get("/healthz").status_code == 200
    assert [run["frame"] for run in runs[1:]] == [run["last_frame"] + 1 for run in runs[:-1]]
    years = [round((run["time"] - time.time()) / 365 / 86_400) for run in runs]
    assert [year for year, _ in itertools.groupby(years)][:3] == [-50, 5, -20]


def test_the_daemon_feeds_systemds_watchdog(state):
    address = f"hpq-edge-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{address}")
        systemd.settimeout(60)
        with running_daemon(
            state, "--stream", "demo", "--no-train", env={**os.environ, "NOTIFY_SOCKET": f"@{address}"}
        ):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_doctor_proves_each_part_and_names_what_fails(state, tmp_path):

    streams = (
        "--stream",
        "missing.mp4",
        "--stream",
        "demo",
        "--stream",
        f"door=rtsp://admin:s3cret@127.0.0.1:{free_port()}/x",
    )
    done = attempt("doctor", "--state", state, "--port", 0, *streams, "--set", "tensorrt=true", "--json")
    checks = {record["check"]: record for record in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1
    assert {name for name, record in checks.items() if not record["ok"]} - {"tensorrt"} == {
        "stream missing",
        "stream door",
    }
    assert {"decoder", "encoder", "trainer", "state", "tensorrt"} <= checks.keys()
    assert "check the address" in checks["stream door"]["detail"]
    assert "s3cret" not in done.stdout + done.stderr
    assert cli("status", "--state", state)[0]["frames"] == 0
