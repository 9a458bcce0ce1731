"""Quantizes a convolutional backbone to int8.

Plain static quantization leaves features only loosely like the float ones, because a few huge channels use up
each tensor's range and rounded weights shift each layer's mean. Both are corrected first, on the float graph:
by channel equalisation, and by bias correction.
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
OUTLIER = 4  # a channel is scaled down to at most so many times the median channel's range
MAX_PEAK_OVER_MEDIAN = 1000  # where most channels are dead, the median counts as this much under the largest
CALIBRATION_BATCH = 8  # bounds the memory of a pass that keeps every layer's output
LARGEST_WEIGHT = 127
LARGEST_PAIR = 128  # two neighbouring weights with a larger sum can overflow 16 bits on inputs of 255

Arrays = dict[str, np.ndarray]  # by tensor name


class _CalibrationBatches(CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.batches = iter(_batches(images))

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def quantize(backbone: onnx.ModelProto, images: np.ndarray) -> onnx.ModelProto | None:
    """Return the backbone in int8, calibrated on these images, or None if it has too few convolutions to gain."""
    model = copy.deepcopy(backbone)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    if len(convolutions) < 2:
        return None
    _correct_weights(model, convolutions, images)
    quantized = _quantize_all_but_stem(model, convolutions, images)
    read_bytes_directly(quantized.graph)
    return quantized


def can_overflow(model: onnx.ModelProto) -> bool:
    """Return whether the graph has int8 weights that give other features on some CPUs than on others."""
    return any(
        _largest_pairs(numpy_helper.to_array(tensor)).max() > LARGEST_PAIR
        for tensor in model.graph.initializer
        if tensor.data_type == tensor.INT8 and len(tensor.dims) == 4
    )


def _quantize_all_but_stem(
    model: onnx.ModelProto, convolutions: list[onnx.NodeProto], images: np.ndarray
) -> onnx.ModelProto:
    """Run ONNX Runtime's static quantization, with our own steps for the weights."""
    nodes = list(model.graph.node)
    stem = [node.name for node in nodes[: nodes.index(convolutions[0]) + 1]]
    stem += [node.name for node in nodes if convolutions[0].output[0] in node.input]
    weight_names = {node.input[1] for node in convolutions[1:]}
    overrides = {
        tensor.name: _channel_overrides(_weight_steps(numpy_helper.to_array(tensor)))
        for tensor in model.graph.initializer
        if tensor.name in weight_names
    }
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        logging.disable(logging.WARNING)  # it logs advice on the root logger
        try:
            quantize_static(
                source,
                target,
                _CalibrationBatches(images),
                quant_format=QuantFormat.QDQ,
                op_types_to_quantize=["Conv", *CHANNELWISE],
                nodes_to_exclude=stem,
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"TensorQuantOverrides": overrides},
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(target)


def _correct_weights(model: onnx.ModelProto, convolutions: list[onnx.NodeProto], images: np.ndarray) -> None:
    """Equalise the channels and correct the biases, in place."""
    uses = Counter(name for node in model.graph.node for name in node.input)
    unshared = {tensor.name: tensor for tensor in model.graph.initializer if uses[tensor.name] == 1}
    # A convolution's inputs are its data, its weight and its bias. Only one that shares neither can be changed.
    editable = [node for node in convolutions if len(node.input) == 3 and set(node.input[1:]) <= unshared.keys()]
    parameters = {name: numpy_helper.to_array(unshared[name]).copy() for node in editable for name in node.input[1:]}
    peaks, means = _channel_statistics(model, sorted({node.input[0] for node in convolutions}), images)

    for group in _channel_groups(model.graph, editable):
        group_peaks = [peaks[name] for name in group if name in peaks]
        if group_peaks:
            divisors = _outlier_divisors(np.max(group_peaks, axis=0))
            _divide_channels(group, divisors, editable, parameters)
            means.update({name: means[name] / divisors for name in group if name in means})

    for node in editable:
        if node is not convolutions[0]:  # the stem is rounded in its own way
            data, weight, bias = node.input
            parameters[bias] -= _mean_rounding_error(parameters[weight], means[data])

    for name, value in parameters.items():
        unshared[name].CopyFrom(numpy_helper.from_array(value, name))


def _outlier_divisors(peaks: np.ndarray) -> np.ndarray:
    """Return what to divide each channel by so that none is an outlier, given their largest magnitudes."""
    typical = max(float(np.median(peaks)), float(peaks.max()) / MAX_PEAK_OVER_MEDIAN, 1e-6)
    return np.maximum(1, peaks / (OUTLIER * typical))


def _divide_channels(
    group: set[str], divisors: np.ndarray, convolutions: list[onnx.NodeProto], parameters: Arrays
) -> None:
    """Divide a group's channels where they are written and multiply them where they are read, which cancels out."""
    for node in convolutions:
        data, weight, bias = node.input
        if node.output[0] in group:
            parameters[weight] /= divisors[:, None, None, None]
            parameters[bias] /= divisors
        if data in group:
            parameters[weight] *= _along_inputs(divisors, parameters[weight])


def _mean_rounding_error(weight: np.ndarray, input_means: np.ndarray) -> np.ndarray:
    """Return how far rounding the weight will shift the mean of each output channel."""
    steps = _weight_steps(weight)[:, None, None, None]
    errors = np.round(weight / steps) * steps - weight
    return (errors * _along_inputs(input_means, weight)).sum((1, 2, 3))


def _weight_steps(weight: np.ndarray) -> np.ndarray:
    """Return each output channel's step: the smallest with which no weight, and no pair of them, overflows."""
    return np.maximum(np.abs(weight).max((1, 2, 3)), _largest_pairs(weight)).clip(1e-12) / LARGEST_WEIGHT


def _largest_pairs(weight: np.ndarray) -> np.ndarray:
    """Return each output channel's largest sum of two neighbouring weights, in magnitude.

    Without VNNI, x86 adds the products of such a pair in 16 bits, except in a depthwise convolution.
    """
    is_depthwise = weight.shape[1] == 1
    if is_depthwise:
        return np.zeros(len(weight), np.float32)
    rows = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1).astype(np.float32)
    pairs = np.add.reduceat(rows, range(0, rows.shape[1], 2), axis=1)
    return np.abs(pairs).max(1)


def _channel_overrides(steps: np.ndarray) -> list[dict]:
    return [{"axis": 0, "scale": np.array(step, np.float32), "zero_point": np.array(0, np.int8)} for step in steps]


def _along_inputs(per_channel: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Line a value for each input channel up with a convolution's weight, grouped or not."""
    groups = per_channel.reshape(-1, weight.shape[1])
    return np.repeat(groups, len(weight) // len(groups), axis=0)[:, :, None, None]


def _channel_groups(graph: onnx.GraphProto, editable: list[onnx.NodeProto]) -> list[set[str]]:
    """Return the sets of tensors that share their channels, and that only editable convolutions write and read."""
    group_of: dict[str, set[str]] = defaultdict(set)
    fixed = {tensor.name for tensor in (*graph.input, *graph.output, *graph.initializer)}
    editable_names = {node.name for node in editable}
    for node in graph.node:
        if node.op_type in CHANNELWISE:
            names = {*node.input, *node.output}
            joined = names.union(*(group_of[name] for name in names))
            group_of.update(dict.fromkeys(joined, joined))
        elif node.name in editable_names:
            group_of[node.output[0]].add(node.output[0])
        else:
            fixed.update(node.input, node.output)
    each_once = {min(group): group for group in group_of.values()}
    return [group for group in each_once.values() if group.isdisjoint(fixed)]


def _channel_statistics(model: onnx.ModelProto, names: list[str], images: np.ndarray) -> tuple[Arrays, Arrays]:
    """Return the largest magnitude and the mean of each channel of the named tensors, over the images."""
    probe = copy.deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    peaks, means = defaultdict(list), defaultdict(list)
    for batch in _batches(images):
        for name, tensor in zip(names, session.run(names, batch), strict=True):
            peaks[name].append(np.abs(tensor).max((0, 2, 3)))
            means[name].append(tensor.mean((0, 2, 3)))
    return {name: np.max(peaks[name], 0) for name in names}, {name: np.mean(means[name], 0) for name in names}


def _batches(images: np.ndarray) -> list[Arrays]:
    return [{"image": images[start : start + CALIBRATION_BATCH]} for start in range(0, len(images), CALIBRATION_BATCH)]
