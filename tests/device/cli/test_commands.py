import json
import os
import socket

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from hpq_edge.cli import COMMANDS
from testbed.commands import attempt, cli, refusal, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_nothing_heavy(command):
    done = attempt(command, "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "--state" in done.stdout
    assert not {"numpy", "torch"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_status_of_nothing_creates_nothing(tmp_path):
    [status] = cli("status", "--state", tmp_path / "none")
    assert (status["frames"], status["generation"]) == (0, None)
    assert not (tmp_path / "none").exists()


def test_generation_zero_is_the_same_everywhere_and_private(first_state, tmp_path):
    [manifest] = cli("export", "--state", tmp_path / "state", "--out", tmp_path / "out")
    assert manifest["sha256"] == json.loads((first_state / "generations/0/manifest.json").read_text())["sha256"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["encoder.onnx", "manifest.json"]
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0


def test_train_pin_and_export_go_through_a_running_daemon(state, tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(60, size=200) + pictures(60, scene=2, size=200))
    with running_daemon(state, "--stream", "demo", "--fps", 5, "--no-train") as server:

        def serving():
            return {run["generation"] for run in server.get("/v1/codes/latest").json()["codes"]}

        [result] = cli("train", photos, "--state", state, "--scope", "head")
        assert (result["accepted"], result["generation"]) == (True, 1)
        wait_for(lambda: serving() == {1})
        assert min(server.status()["replay"].values()) == 40

        cli("export", "--state", state, "--out", tmp_path / "out")
        session = onnxruntime.InferenceSession(tmp_path / "out/encoder.onnx", providers=["CPUExecutionProvider"])
        records = cli("encode", photos, "--state", state)
        scaled = [Image.open(record["source"]).resize((128, 128), Image.Resampling.BILINEAR) for record in records]
        assert session.run(["code"], {"image": np.stack(scaled)})[0].tolist() == [record["code"] for record in records]
        reply = server.post("/v1/encode", content=(photos / "7.jpg").read_bytes()).json()
        assert reply == {"generation": 1, "code": records[7]["code"]}

        [converted] = cli("export", "--state", state, "--out", tmp_path / "half", "--precision", "fp16")
        assert (converted["generation"], converted["precision"]) == (2, "fp16")
        cli("generations", "use", 0, "--state", state)
        wait_for(lambda: serving() == {0})
    assert [row["pinned"] for row in cli("generations", "--state", state)] == [True, False, False]
    assert cli("generations", "use", "latest", "--state", state)[0]["generation"] == 1


def test_bad_input_gets_one_sentence(state, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "bad.toml").write_text("colour = 1")
    daemon = ("daemon", "--state", state, "--port", 0, "--stream")
    assert "no camera at /dev/video99" in refusal(*daemon, "camera99")
    assert "not a readable video" in refusal(*daemon, tmp_path / "text.mp4")
    assert "no setting 'colour'" in refusal(*daemon, "demo", "--config", tmp_path / "bad.toml")
    assert "set a token" in refusal(*daemon, "demo", "--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "is in use" in refusal(*daemon, "demo", "--port", busy.getsockname()[1])
    assert "no generation 7" in refusal("generations", "use", 7, "--state", state)
    assert "16 different pictures" in refusal("train", write_folder(tmp_path / "few", pictures(3)), "--state", state)


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    assert "cannot be had" in refusal("export", "--state", tmp_path / "s", "--out", tmp_path / "out", env=offline)
    assert cli("generations", "--state", tmp_path / "s") == []


def test_a_lost_database_deletes_nothing(state):
    (state / "state.sqlite").unlink()
    assert "restore it" in refusal("daemon", "--stream", "demo", "--state", state)
    assert (state / "generations/0/encoder.onnx").exists()


def test_encode_numbers_a_videos_frames(state, tmp_path):
    records = cli("encode", write_video(tmp_path / "clip.mp4", pictures(40)), "--state", state)
    assert [record["frame"] for record in records] == list(range(40))
