"""Runs an int8 backbone's first convolution on the image's own bytes.

In float it takes a quarter of the whole pass, most of that to change types and layouts. The fast int8 kernels want
input channels in fours, so four neighbouring pixels are read as one of twelve channels, which moves no data.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

TO_FLOAT_PLANES = ("Cast", "Transpose")  # stored generations have them in either order
FLOAT_STEM = [TO_FLOAT_PLANES, TO_FLOAT_PLANES, ("Mul",), ("Add",), ("Conv",), ("Relu",), ("QuantizeLinear",)]
GROUP = 4  # pixels
LARGEST_WEIGHT = 63  # without VNNI, x86 adds two products in 16 bits, and a white pixel must not overflow them


def read_bytes_directly(graph: onnx.GraphProto) -> None:
    """Leaves a stem of any other form in float."""
    chain, name = [], "image"
    for kinds in FLOAT_STEM:
        readers = [node for node in graph.node if name in node.input]
        if len(readers) != 1 or readers[0].op_type not in kinds:
            return
        chain.append(readers[0])
        name = readers[0].output[0]
    _, _, multiply, add, convolution, _, quantize = chain
    stored = {tensor.name: tensor for tensor in graph.initializer}
    used = [multiply.input[1], add.input[1], *convolution.input[1:]]
    layout = {attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute}
    size = graph.input[0].type.tensor_type.shape.dim[1].dim_value
    (stride, _), (top, left, bottom, right), (_, taps) = layout["strides"], layout["pads"], layout["kernel_shape"]
    plain = len(used) == 4 and stored.keys() >= set(used) and layout["group"] == 1 and layout["dilations"] == [1, 1]
    if not plain or size % GROUP or GROUP % stride or left + right != taps - 1:
        return

    gain, offset, weight, bias = (numpy_helper.to_array(stored.pop(name)) for name in used)
    mean = -offset / gain
    grey = np.round(mean.mean())  # the padding, which must be one value for all colours
    step = np.abs(weight * gain).max((1, 2, 3)).clip(1e-12) / LARGEST_WEIGHT
    rounded = _rounded(weight * gain / step[:, None, None, None])
    rounded_bias = np.round(bias / step + (rounded * (grey - mean)).sum((1, 2, 3))).clip(-(2**30), 2**30)
    grouped, before, after = _grouped(rounded, stride, left)
    outputs = GROUP // stride
    constants = {
        "grouped_shape": np.array([0, size, size // GROUP, 3 * GROUP]),
        "image_scale": np.array(1, np.float32),
        "image_zero": np.array(grey, np.uint8),
        "weight": grouped,
        "weight_scale": np.tile(step, outputs).astype(np.float32),
        "weight_zero": np.zeros(len(grouped), np.int8),
        "bias": np.tile(rounded_bias, outputs).astype(np.int32),
        "plain_shape": np.array([0, 0, size // stride, len(weight)]),
    }
    operands = [f"stem/{key}" for key in ("image_scale", "image_zero", "weight", "weight_scale", "weight_zero")]
    window = {"strides": [stride, 1], "pads": [top, before, bottom, after], "kernel_shape": grouped.shape[2:]}
    steps: list[
        tuple[str, list[str], dict]
    ] = [  # ONNX Runtime computes with channels last, and so drops every Transpose
        ("Reshape", ["stem/grouped_shape"], {}),
        ("Transpose", [], {"perm": [0, 3, 1, 2]}),
        ("QLinearConv", [*operands, *quantize.input[1:], "stem/bias"], window),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Reshape", ["stem/plain_shape"], {}),
        ("Transpose", [], {"perm": [0, 3, 1, 2]}),
    ]
    names = ["image", *(f"stem/{number}" for number in range(1, len(steps))), quantize.output[0]]
    for node in chain:
        graph.node.remove(node)
    for place, (kind, inputs, attributes) in enumerate(steps):
        graph.node.insert(place, helper.make_node(kind, [names[place], *inputs], [names[place + 1]], **attributes))
    for tensor in [tensor for tensor in graph.initializer if tensor.name in used]:
        graph.initializer.remove(tensor)
    graph.initializer.extend(numpy_helper.from_array(value, f"stem/{key}") for key, value in constants.items())


def _rounded(weight: np.ndarray) -> np.ndarray:
    """Each tap's error is carried to the next, so that a filter which is blind to brightness stays so."""
    totals = np.round(weight.reshape(*weight.shape[:2], -1).cumsum(2))
    return np.diff(totals, prepend=0).reshape(weight.shape)


def _grouped(weight: np.ndarray, stride: int, padding: int) -> tuple[np.ndarray, int, int]:
    """The same filters for groups of pixels, and the groups of padding that they need on the left and the right."""
    filters, colours, rows, taps = weight.shape
    outputs, before = GROUP // stride, -(-padding // GROUP)
    starts = before * GROUP - padding + stride * np.arange(outputs)
    groups = int(-(-(starts[-1] + taps) // GROUP))
    wide = np.zeros((outputs, filters, colours, rows, groups * GROUP), np.int8)
    for output, start in enumerate(starts):
        wide[output, ..., start : start + taps] = weight
    grouped = wide.reshape(-1, colours, rows, groups, GROUP).transpose(0, 4, 1, 2, 3)
    return grouped.reshape(-1, GROUP * colours, rows, groups), before, groups - 1 - before
