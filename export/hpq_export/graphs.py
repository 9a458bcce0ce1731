"""Traces the backbone and the head to ONNX, and joins them."""

import copy
import io
import warnings

import onnx
import onnx.compose
import onnx.utils
import torch
from torch import Tensor, nn

from hpq_edge.learn.backbone import Backbone
from hpq_edge.learn.model import Head, Model

OPSET = 17  # the first that has LayerNormalization
IR_VERSION = 8  # older runtimes refuse a newer one


class _ImageToFeatures(nn.Module):
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        super().__init__()
        self.gain = nn.Parameter(1 / (255 * backbone.deviation))
        self.offset = nn.Parameter(-backbone.mean / backbone.deviation)
        self.network = backbone.network
        self.to(dtype)

    def forward(self, image: Tensor) -> Tensor:
        # The cast comes first, since it is all that TensorRT can do with bytes.
        return self.network(image.to(self.gain.dtype).permute(0, 3, 1, 2) * self.gain + self.offset).float()


class _FeaturesToCode(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        table = self.head.table(features)
        return table.argmin(-1).to(torch.uint8), table


def backbone_graph(model: Model, half: bool = False) -> onnx.ModelProto:
    """Return the graph from uint8 "image" [N, size, size, 3] to float32 "features". `half` computes in fp16."""
    size = model.settings.size
    module = _ImageToFeatures(copy.deepcopy(model.backbone), torch.float16 if half else torch.float32)
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    return _trace(module, example, "image", {"features": [model.backbone.width]})


def head_graph(model: Model) -> onnx.ModelProto:
    """Return the graph from "features" to "code" and "table"."""
    books, words = model.settings.codebooks, model.settings.codewords
    module = _FeaturesToCode(copy.deepcopy(model.head))
    example = torch.ones(2, model.backbone.width)
    return _trace(module, example, "features", {"code": [books], "table": [books, words]})


def join(backbone: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    """Return the whole encoder: from "image" to "code", "table" and "features"."""
    head = _prefix_all_but_outputs(head, "head/")
    link = [("features", "head/features")]
    outputs = ["code", "table", "features"]
    graph = onnx.compose.merge_graphs(backbone.graph, head.graph, link, outputs=outputs, name="hpq", doc_string="")
    graph.output.sort(key=lambda output: outputs.index(output.name))
    return _as_model(graph)


def backbone_of(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """Return the backbone's graph from a whole encoder, undoing `join`."""
    return _as_model(onnx.utils.Extractor(encoder).extract_model(["image"], ["features"]).graph)


def _prefix_all_but_outputs(model: onnx.ModelProto, prefix: str) -> onnx.ModelProto:
    """Return a copy with its names prefixed. The outputs are renamed back, as onnx 1.16 ignores `rename_outputs`."""
    plain_names = {prefix + output.name: output.name for output in model.graph.output}
    model = onnx.compose.add_prefix(model, prefix)
    for node in model.graph.node:
        node.input[:] = [plain_names.get(name, name) for name in node.input]
        node.output[:] = [plain_names.get(name, name) for name in node.output]
    for output in model.graph.output:
        output.name = plain_names[output.name]
    return model


def _as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="hpq-edge")


def _trace(module: nn.Module, example: Tensor, source: str, outputs: dict[str, list[int]]) -> onnx.ModelProto:
    """Export a module with one input, `source`. `outputs` gives each output's shape after the batch axis."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the parity check is what shows that a trace is right
        torch.onnx.export(
            module.cpu().eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[source],
            output_names=list(outputs),
            dynamic_axes={name: {0: "N"} for name in (source, *outputs)},
            opset_version=OPSET,
            dynamo=False,  # ten times quicker than the newer exporter, and a round exports twice
        )
    graph = onnx.load_from_string(buffer.getvalue()).graph
    for output in graph.output:  # the exporter leaves some of these lengths unknown
        for dimension, length in zip(output.type.tensor_type.shape.dim[1:], outputs[output.name], strict=True):
            dimension.dim_value = length
    return _as_model(graph)
