import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from hpq_edge import bundle, runtime
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.learn.model import Model
from hpq_edge.retrieval import directions
from hpq_export import graphs, int8
from hpq_export.parity import check_parity
from hpq_export.shipping import BackboneGraph, ship
from tests.support import pictures

IMAGES = np.stack([image for scene in range(4) for image in pictures(16, scene, step=20)])


@pytest.fixture
def model(small_first):
    return Model.continuing(small_first, bundle.read_manifest(small_first).model)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_stock_onnx_runtime_runs_the_file(model, tmp_path, precision):
    ship(model, IMAGES, precision, None).write_generation(model, IMAGES[:4], tmp_path)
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
