"""What pip installs on each kind of machine, and what happens on those that the tests do not run on."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path
from unittest import mock

import pytest
import torch
from packaging.requirements import Requirement

from hpq_device.models import engines
from hpq_edge import runtime
from hpq_edge.learn.hardware import training_device
from hpq_edge.settings import TrainingSettings
from testbed.commands import refusal

DEPLOY = Path(__file__).parents[2] / "device/deploy"
JETSON = {"platform_machine": "aarch64", "platform_release": "5.15.148-tegra", "python_version": "3.10"}
JETPACK_TORCH = "2.5.0a0+872d972e41.nv24.08"


def wanted(package, **machine):
    """The requirements that hold for that package on such a machine."""
    own = (each for each in map(Requirement, requires("hpq-edge")) if each.name == package)
    return [each for each in own if not each.marker or each.marker.evaluate({**machine, "extra": ""})]


def allows(package, version, **machine):
    return all(each.specifier.contains(version, prereleases=True) for each in wanted(package, **machine))


def test_a_jetson_keeps_nvidias_torch_and_is_given_no_onnx_runtime():
    assert wanted("torch", **JETSON)
    assert allows("torch", JETPACK_TORCH, **JETSON)
    assert not wanted("onnxruntime", **JETSON) + wanted("onnxruntime-gpu", **JETSON)


def test_python_3_10_gets_the_torch_for_cuda_12_like_its_onnx_runtime():
    assert allows("torch", "2.10.0", python_version="3.10", platform_machine="x86_64")
    assert not allows("torch", "2.11.0", python_version="3.10", platform_machine="x86_64")
    assert allows("torch", "2.11.0", python_version="3.11", platform_machine="x86_64")


def test_the_jetson_set_up_finds_nvidias_builds_in_a_users_folder(tmp_path):
    python = os.path.realpath(sys.executable)
    environment = {**os.environ, "PYTHON": python, "PYTHONUSERBASE": str(tmp_path / ".local")}
    packages = tmp_path / f".local/lib/python3.{sys.version_info.minor}/site-packages"
    builds = {"torch": JETPACK_TORCH, "torchvision": "0.20.0", "onnxruntime_gpu": "1.20.0", "numpy": "1.26.1"}
    for name, version in builds.items():
        (record := packages / f"{name}-{version}.dist-info").mkdir(parents=True)
        (packages / f"{name}.py").write_text("maker = 'NVIDIA'")
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (record / "RECORD").write_text(f"{name}.py,,\n{record.name}/METADATA,,\n")
    subprocess.run([DEPLOY / "jetson-setup.sh", tmp_path / "venv", "--help"], env=environment, check=True)
    shutil.rmtree(tmp_path / ".local")
    assert f"torch=={JETPACK_TORCH}" in (tmp_path / "venv/constraints.txt").read_text().splitlines()
    assert subprocess.check_output([tmp_path / "venv/bin/python", "-c", "import torch; print(torch.maker)"]).strip()


def test_a_missing_onnx_runtime_gets_one_sentence(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert "ONNX Runtime is not installed" in refusal("doctor", "--state", tmp_path / "state", env=environment)


@pytest.fixture
def gpu_sessions(monkeypatch):
    """ONNX Runtime 1.20 on a GPU. Gives the mock that stands for its sessions."""
    sessions = mock.MagicMock()
    sessions.return_value.get_providers.return_value = [runtime.TENSORRT, runtime.CUDA]
    monkeypatch.setattr(runtime, "gpu_present", lambda: True)
    monkeypatch.setattr(runtime.onnxruntime, "InferenceSession", sessions)
    monkeypatch.setattr(runtime.onnxruntime, "get_available_providers", lambda: [runtime.TENSORRT, runtime.CUDA])
    monkeypatch.delattr(runtime.onnxruntime, "preload_dlls", raising=False)
    return sessions


def test_an_engine_is_built_from_the_file_that_the_daemon_opens_and_without_tf32(state, gpu_sessions, monkeypatch):
    folder = state / "generations/0"
    monkeypatch.setattr(sys, "argv", ["engines", str(folder)])
    monkeypatch.setattr(engines, "end_with_parent", lambda: None)
    with mock.patch.dict(os.environ):
        engines.main()
        assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
    [call] = gpu_sessions.call_args_list
    assert call.args[0] == folder / "encoder.onnx"
    assert call.kwargs["providers"][0][1]["trt_engine_cache_path"] == str(engines.built(folder))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
def test_a_gpu_that_torch_cannot_use_leaves_the_round_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert training_device(TrainingSettings()).type == "cpu"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit_and_rates_it_well_confined(tmp_path):
    unit = tmp_path / "hpq-edge.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/hpq-edge/bin/hpq-edge", sys.executable))
    for words in (["verify"], ["security", "--offline=true", "--threshold=30"]):
        done = subprocess.run(["systemd-analyze", *words, unit], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert unit.name not in done.stderr
