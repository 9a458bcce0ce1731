"""Quantizes a convolutional backbone to int8.

Plain static quantization leaves features only loosely like the float ones, because a few huge channels use up
each tensor's range and rounded weights shift each layer's mean. Both are corrected first, on the float graph.
"""

import copy
import logging
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from hpq_edge.runtime import open_session
from hpq_export.stem import read_bytes_directly

CHANNELWISE = ("Relu", "Add", "GlobalAveragePool")  # scaling a channel before one of these scales it after
OUTLIER = 4  # times the median channel's range
BATCH = 8


class _Batches(CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.batches = ({"image": images[start : start + BATCH]} for start in range(0, len(images), BATCH))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantize(backbone: onnx.ModelProto, images: np.ndarray) -> onnx.ModelProto | None:
    """Calibrates on these images. None if the backbone has too few convolutions to gain."""
    model = copy.deepcopy(backbone)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    if len(convolutions) < 2:
        return None
    steps = _correct(model, convolutions, images)
    # The stem has a treatment of its own.
    nodes = list(model.graph.node)
    stem = [node.name for node in nodes[: nodes.index(convolutions[0]) + 1]]
    stem += [node.name for node in nodes if convolutions[0].output[0] in node.input]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        logging.disable(logging.WARNING)  # it lectures on the root logger
        try:
            quantize_static(
                source,
                target,
                _Batches(images),
                quant_format=QuantFormat.QDQ,
                op_types_to_quantize=["Conv", *CHANNELWISE],
                nodes_to_exclude=stem,
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"TensorQuantOverrides": {name: _by_channel(step) for name, step in steps.items()}},
                calibration_providers=["CPUExecutionProvider"],
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized = onnx.load(target)
    read_bytes_directly(quantized.graph)
    return quantized


def _correct(model: onnx.ModelProto, convolutions: list[onnx.NodeProto], images: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the step of each weight's channels."""
    uses = Counter(name for node in model.graph.node for name in node.input)
    own = {tensor.name: tensor for tensor in model.graph.initializer if uses[tensor.name] == 1}
    editable = [node for node in convolutions if len(node.input) == 3 and own.keys() >= set(node.input[1:])]
    values = {name: numpy_helper.to_array(own[name]).copy() for node in editable for name in node.input[1:]}
    peaks, means = _channel_statistics(model, sorted({node.input[0] for node in convolutions}), images)

    for space in _channel_spaces(model.graph, editable):
        if observed := [peaks[name] for name in space if name in peaks]:
            peak = np.max(observed, axis=0)
            scale = np.maximum(1, peak / (OUTLIER * max(float(np.median(peak)), float(peak.max()) / 1000, 1e-6)))
            for node in editable:
                weight = values[node.input[1]]
                if node.output[0] in space:
                    weight /= scale[:, None, None, None]
                    values[node.input[2]] /= scale
                if node.input[0] in space:
                    weight *= _along_inputs(scale, weight)
            means.update({name: means[name] / scale for name in space if name in means})

    for node in editable:
        if node is not convolutions[0]:
            weight = values[node.input[1]]
            step = _steps(weight)[:, None, None, None]
            rounding = np.round(weight / step) * step - weight
            values[node.input[2]] -= (rounding * _along_inputs(means[node.input[0]], weight)).sum((1, 2, 3))
    for name, value in values.items():
        own[name].CopyFrom(numpy_helper.from_array(value, name))
    weights = {node.input[1] for node in convolutions[1:]}
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in weights]
    return {tensor.name: _steps(numpy_helper.to_array(tensor)) for tensor in tensors}


def _steps(weight: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(weight).max((1, 2, 3)), _largest_pairs(weight)).clip(1e-12) / 127


def _largest_pairs(weight: np.ndarray) -> np.ndarray:
    """Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, except in a depthwise convolution."""
    rows = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1).astype(np.float32)
    pairs = np.add.reduceat(rows, range(0, rows.shape[1], 2), axis=1)
    return np.abs(pairs).max(1) * (weight.shape[1] > 1)


def can_overflow(model: onnx.ModelProto) -> bool:
    """Such a graph gives other features on some CPUs than on others."""
    weights = [
        tensor for tensor in model.graph.initializer if tensor.data_type == tensor.INT8 and len(tensor.dims) == 4
    ]
    return any(_largest_pairs(numpy_helper.to_array(weight)).max() > 128 for weight in weights)


def _by_channel(steps: np.ndarray) -> list[dict]:
    return [{"axis": 0, "scale": np.array(step, np.float32), "zero_point": np.array(0, np.int8)} for step in steps]


def _along_inputs(per_channel: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Lines a value for each input channel up with a convolution's weight, grouped or not."""
    groups = per_channel.reshape(-1, weight.shape[1])
    return np.repeat(groups, len(weight) // len(groups), axis=0)[:, :, None, None]


def _channel_spaces(graph: onnx.GraphProto, editable: list[onnx.NodeProto]) -> list[set[str]]:
    """Sets of tensors that share their channels, and that only editable convolutions write and read."""
    spaces: dict[str, set[str]] = defaultdict(set)
    fixed = {tensor.name for tensor in (*graph.input, *graph.output, *graph.initializer)}
    editable_names = {node.name for node in editable}
    for node in graph.node:
        if node.op_type in CHANNELWISE:
            names = {*node.input, *node.output}
            joined = names.union(*(spaces[name] for name in names))
            spaces.update(dict.fromkeys(joined, joined))
        elif node.name in editable_names:
            spaces[node.output[0]].add(node.output[0])
        else:
            fixed.update(node.input, node.output)
    return [space for space in {min(space): space for space in spaces.values()}.values() if not space & fixed]


def _channel_statistics(
    model: onnx.ModelProto, names: list[str], images: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each channel's largest magnitude and its mean."""
    probe = copy.deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    peaks, means = defaultdict(list), defaultdict(list)
    for batch in _Batches(images).batches:
        for name, tensor in zip(names, session.run(names, batch), strict=True):
            peaks[name].append(np.abs(tensor).max((0, 2, 3)))
            means[name].append(tensor.mean((0, 2, 3)))
    return {name: np.max(peaks[name], 0) for name in names}, {name: np.mean(means[name], 0) for name in names}
