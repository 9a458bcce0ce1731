"""Exported bundles: their precisions, their parity with torch, and where they run."""

import json
import platform
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from hpq_edge import bundle, runtime
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.learn.model import Model
from hpq_edge.retrieval import directions, unit
from hpq_export import graphs, int8
from hpq_export.parity import check_parity
from hpq_export.shipping import BackboneGraph, ship
from testbed.media import pictures

IMAGES = np.stack([image for scene in range(4) for image in pictures(16, scene, step=20)])


@pytest.fixture
def model(small_first):
    return Model.continuing(small_first, bundle.read_manifest(small_first).model)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_stock_onnx_runtime_runs_the_file(model, tmp_path, precision):
    ship(model, IMAGES, precision, None).write_generation(model, IMAGES[:4], tmp_path, describer={})
    onnx.checker.check_model(tmp_path / bundle.ENCODER, full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / bundle.ENCODER, providers=["CPUExecutionProvider"])
    assert [(t.name, t.type, t.shape[1:]) for t in (*session.get_inputs(), *session.get_outputs())] == [
        ("image", "tensor(uint8)", [64, 64, 3]),
        ("code", "tensor(uint8)", [8]),
        ("table", "tensor(float)", [8, 8]),
        ("features", "tensor(float)", [1280]),
    ]
    assert (session.run(["code"], {"image": IMAGES})[0] == Encoder(tmp_path).encode(IMAGES).code).mean() > 0.99
    assert json.loads((tmp_path / bundle.MANIFEST).read_text())["precision"] == precision


def test_the_parity_check_notices_other_weights(model, small_first):
    check_parity(model, small_first, IMAGES[:4])
    with torch.no_grad():
        model.head.code_layer.bias += 0.1
    with pytest.raises(UserError, match="disagrees"):
        check_parity(model, small_first, IMAGES[:4])


def test_int8_features_stay_close_to_the_float_ones(model):
    exact = BackboneGraph(graphs.backbone_graph(model), "fp32")
    quantized = BackboneGraph(int8.quantize(exact.graph, IMAGES[::2]), "int8")
    assert (directions(exact.features(IMAGES)) * directions(quantized.features(IMAGES))).sum(1).mean() > 0.9


@pytest.mark.parametrize(
    ("taps", "stride", "size", "direct"), [(3, 2, 32, True), (7, 2, 32, True), (3, 1, 32, True), (3, 2, 34, False)]
)
def test_an_int8_stem_of_any_shape_gives_the_float_ones_features(taps, stride, size, direct):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, taps, stride, taps // 2), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 1)
    backbone = SimpleNamespace(
        network=torch.nn.Sequential(*layers, torch.nn.Flatten()),
        mean=torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1),
        deviation=torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1),
        width=4 * (size // stride) ** 2,
    )
    exact = graphs.backbone_graph(SimpleNamespace(backbone=backbone, settings=SimpleNamespace(size=size)))
    images = np.random.default_rng(0).integers(256, size=(8, size, size, 3), dtype=np.uint8)
    images[0] = 255
    quantized = int8.quantize(exact, images)
    assert any(node.op_type == "QLinearConv" for node in quantized.graph.node) == direct
    wanted, got = BackboneGraph(exact, "fp32").features(images), BackboneGraph(quantized, "int8").features(images)
    errors = np.abs(got - wanted).reshape(-1, size // stride, size // stride) / np.abs(wanted).max()
    assert errors[:, 2:-2, 2:-2].max() < 0.04
    assert errors.max() < 0.1  # the padding is grey, not the mean colour


@pytest.mark.skipif(not shutil.which("valgrind") or platform.machine() != "x86_64", reason="needs valgrind on x86-64")
def test_int8_gives_the_same_features_on_a_cpu_without_vnni(model, tmp_path):
    """Valgrind's own CPU ends at AVX2."""
    shipped = ship(model, IMAGES, "int8", None)
    nearly_white = IMAGES[:1] | 0xF0
    images = np.concatenate([IMAGES[::16], nearly_white])
    onnx.save(shipped.graph, tmp_path / "int8.onnx")
    np.save(tmp_path / "images.npy", images)
    script = (
        "import numpy as n, onnxruntime as o; s = o.InferenceSession('int8.onnx', providers=['CPUExecutionProvider'])"
    )
    script += "; n.save('features.npy', s.run(None, {'image': n.load('images.npy')})[0])"
    subprocess.run(["valgrind", "-q", "--tool=none", sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (unit(np.load(tmp_path / "features.npy")) * unit(shipped.features(images))).sum(1).min() > 0.999


def test_an_int8_graph_is_kept_for_the_next_round_unless_it_can_overflow(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(int8, "_largest_pairs", lambda weight: 0)
        risky = ship(model, IMAGES, "int8", None)
        risky.write_generation(model, IMAGES[:4], tmp_path / "risky", describer={})
    safe = ship(model, IMAGES, "int8", tmp_path / "risky")
    safe.write_generation(model, IMAGES[:4], tmp_path / "safe", describer={})
    assert safe.sha256 != risky.sha256
    assert ship(model, IMAGES, "int8", tmp_path / "safe").sha256 == safe.sha256


def test_a_damaged_file_is_named(small_first, tmp_path):
    folder = shutil.copytree(small_first, tmp_path / "copy")
    (folder / bundle.ENCODER).write_bytes((folder / bundle.ENCODER).read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        Encoder(folder)


@pytest.mark.skipif(runtime.gpu_present(), reason="needs a machine with no GPU")
def test_an_unusable_gpu_is_reported_and_the_cpu_takes_over(small_first, monkeypatch):
    warnings = []
    monkeypatch.setattr(runtime.log, "warning", lambda text, *_: warnings.append(text))
    assert Encoder(small_first).provider == runtime.CPU
    assert not warnings
    monkeypatch.setattr(runtime, "GPU_DEVICE_FILES", (__file__,))
    assert Encoder(small_first).provider == runtime.CPU
    assert "GPU is present" in warnings[0]


@pytest.mark.parametrize("half", [False, True])
def test_only_a_cast_reads_a_float_graphs_bytes_as_tensorrt_demands(model, half):
    nodes = graphs.backbone_graph(model, half).graph.node
    assert [node.op_type for node in nodes if "image" in node.input] == ["Cast"]
