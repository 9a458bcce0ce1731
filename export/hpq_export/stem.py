"""Runs an int8 backbone's first convolution, its stem, on the image's own bytes.

In float it takes a quarter of the whole pass, most of that to change types and layouts. The fast int8 kernels want
input channels in fours, so four neighbouring pixels are read as one of twelve channels, which moves no data.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

TO_FLOAT_PLANES = ("Cast", "Transpose")  # stored generations have them in either order
# The operators that each node of a float stem may have, from the image on.
FLOAT_STEM = [TO_FLOAT_PLANES, TO_FLOAT_PLANES, ("Mul",), ("Add",), ("Conv",), ("Relu",), ("QuantizeLinear",)]
GROUP = 4  # pixels that are read as one
LARGEST_WEIGHT = 63  # without VNNI, x86 adds two products in 16 bits, and a white pixel must not overflow them
LARGEST_BIAS = 2**30  # leaves room for the products in a 32-bit sum
TO_CHANNELS_FIRST = [0, 3, 1, 2]
TO_CHANNELS_LAST = [0, 2, 3, 1]


class _FloatStem(NamedTuple):
    """A stem of the form `relu(conv(image * gain + offset))`, whose output is then quantized."""

    nodes: list[onnx.NodeProto]
    constants: list[onnx.TensorProto]  # the gain, the offset, the weight and the bias
    size: int  # of the image
    stride: int
    pads: list[int]  # top, left, bottom and right


def read_bytes_directly(graph: onnx.GraphProto) -> None:
    """Replace the graph's float stem with an int8 one, in place. A stem of any other form stays as it is."""
    stem = _find_stem(graph)
    if stem is None:
        return
    constants, window = _quantize_stem(stem)
    nodes = _int8_nodes(window, quantize=stem.nodes[-1])
    for node in stem.nodes:
        graph.node.remove(node)
    for place, node in enumerate(nodes):
        graph.node.insert(place, node)
    for tensor in stem.constants:
        graph.initializer.remove(tensor)
    graph.initializer.extend(numpy_helper.from_array(value, f"stem/{name}") for name, value in constants.items())


def _find_stem(graph: onnx.GraphProto) -> _FloatStem | None:
    """Return the graph's stem, if it has the form and the geometry that grouping pixels needs."""
    nodes = []
    tensor_name = "image"
    for operators in FLOAT_STEM:
        readers = [node for node in graph.node if tensor_name in node.input]
        if len(readers) != 1 or readers[0].op_type not in operators:
            return None
        nodes.append(readers[0])
        tensor_name = readers[0].output[0]
    _, _, multiply, add, convolution, _, _ = nodes

    initializers = {tensor.name: tensor for tensor in graph.initializer}
    names = [multiply.input[1], add.input[1], *convolution.input[1:]]
    has_bias = len(convolution.input) == 3
    if not has_bias or any(name not in initializers for name in names):
        return None

    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute}
    if attributes["group"] != 1 or attributes["dilations"] != [1, 1]:
        return None
    size = graph.input[0].type.tensor_type.shape.dim[1].dim_value
    stride = attributes["strides"][0]
    _, left, _, right = attributes["pads"]
    keeps_width = left + right == attributes["kernel_shape"][1] - 1
    if size % GROUP != 0 or GROUP % stride != 0 or not keeps_width:
        return None
    return _FloatStem(nodes, [initializers[name] for name in names], size, stride, attributes["pads"])


def _quantize_stem(stem: _FloatStem) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the int8 stem's constants by name, and its convolution's attributes."""
    gain, offset, weight, bias = (numpy_helper.to_array(tensor) for tensor in stem.constants)
    mean_colour = -offset / gain
    grey = np.round(mean_colour.mean())  # the padding, which must be one value for all colours
    step = np.abs(weight * gain).max((1, 2, 3)).clip(1e-12) / LARGEST_WEIGHT
    int_weight = _round_carrying_errors(weight * gain / step[:, None, None, None])
    # The convolution subtracts grey from each pixel, and the bias makes up the difference to the mean colour.
    int_bias = np.round(bias / step + (int_weight * (grey - mean_colour)).sum((1, 2, 3)))

    top, left, bottom, _ = stem.pads
    grouped_weight, groups_left, groups_right = _group_weight(int_weight, stem.stride, left)
    outputs = GROUP // stem.stride  # for each group of pixels
    constants = {
        "grouped_shape": np.array([0, stem.size, stem.size // GROUP, 3 * GROUP]),
        "image_scale": np.array(1, np.float32),
        "image_zero": np.array(grey, np.uint8),
        "weight": grouped_weight,
        "weight_scale": np.tile(step, outputs).astype(np.float32),
        "weight_zero": np.zeros(len(grouped_weight), np.int8),
        "bias": np.tile(int_bias.clip(-LARGEST_BIAS, LARGEST_BIAS), outputs).astype(np.int32),
        "plain_shape": np.array([0, 0, stem.size // stem.stride, len(weight)]),
    }
    window = {
        "strides": [stem.stride, 1],
        "pads": [top, groups_left, bottom, groups_right],
        "kernel_shape": grouped_weight.shape[2:],
    }
    return constants, window


def _int8_nodes(window: dict[str, Any], quantize: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return the nodes that lead from the image to the output of the float stem's last node, `quantize`."""
    operands = [f"stem/{name}" for name in ("image_scale", "image_zero", "weight", "weight_scale", "weight_zero")]
    # ONNX Runtime computes with channels last, and so drops every Transpose.
    return [
        helper.make_node("Reshape", ["image", "stem/grouped_shape"], ["stem/1"]),
        helper.make_node("Transpose", ["stem/1"], ["stem/2"], perm=TO_CHANNELS_FIRST),
        helper.make_node("QLinearConv", ["stem/2", *operands, *quantize.input[1:], "stem/bias"], ["stem/3"], **window),
        helper.make_node("Transpose", ["stem/3"], ["stem/4"], perm=TO_CHANNELS_LAST),
        helper.make_node("Reshape", ["stem/4", "stem/plain_shape"], ["stem/5"]),
        helper.make_node("Transpose", ["stem/5"], [quantize.output[0]], perm=TO_CHANNELS_FIRST),
    ]


def _round_carrying_errors(weight: np.ndarray) -> np.ndarray:
    """Round each tap and carry its error to the next, so that a filter which is blind to brightness stays so."""
    totals = np.round(weight.reshape(*weight.shape[:2], -1).cumsum(2))
    return np.diff(totals, prepend=0).reshape(weight.shape)


def _group_weight(weight: np.ndarray, stride: int, padding: int) -> tuple[np.ndarray, int, int]:
    """Return the same filters for groups of pixels, and the groups of padding that they need on the left and right.

    A group gives several neighbouring outputs, so each filter is repeated for each, shifted by the stride.
    """
    filters, colours, rows, taps = weight.shape
    outputs = GROUP // stride
    groups_left = math.ceil(padding / GROUP)
    starts = groups_left * GROUP - padding + stride * np.arange(outputs)
    groups = math.ceil((starts[-1] + taps) / GROUP)
    wide = np.zeros((outputs, filters, colours, rows, groups * GROUP), np.int8)
    for output, start in enumerate(starts):
        wide[output, ..., start : start + taps] = weight
    grouped = wide.reshape(-1, colours, rows, groups, GROUP).transpose(0, 4, 1, 2, 3)
    return grouped.reshape(-1, GROUP * colours, rows, groups), groups_left, groups - 1 - groups_left
