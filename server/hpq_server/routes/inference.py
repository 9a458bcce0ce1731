"""The Open Inference Protocol, with its binary tensor extension. The versions of `hpq` are the generations."""

import math
import zlib
from importlib.metadata import version as package_version
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from hpq_device.store import generations
from hpq_edge.bundle import Manifest
from hpq_edge.errors import NotFoundError, TooLargeError, UserError
from hpq_server.http.endpoints import Endpoints
from hpq_server.http.wire import MAX_BODY_BYTES, MAX_FILES
from hpq_server.service import Service

MODEL = "hpq"
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"code": "UINT8", "table": "FP32", "features": "FP32"}
route = Endpoints()
Model = Annotated[str, Meta(extra_json_schema={"examples": [MODEL]})]
Version = Annotated[int, Meta(ge=0)]


class Options(Struct):
    """The parameters of the binary tensor extension."""

    binary_data_size: Annotated[int, Meta(ge=0)] | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class Input(Struct):
    """The batch of images."""

    name: Literal["image"]
    datatype: Literal["UINT8"]
    shape: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=4, max_length=4)]
    # Left as text, since a list would take eight bytes a number.
    data: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    parameters: Options = msgspec.field(default_factory=Options)


class Wanted(Struct):
    """An output that is asked for."""

    name: Literal["code", "table", "features"]
    parameters: Options = msgspec.field(default_factory=Options)


class InferenceRequest(Struct):
    """The JSON part of a request to infer."""

    inputs: Annotated[list[Input], Meta(min_length=1, max_length=1)]
    outputs: Annotated[list[Wanted], Meta(max_length=3)] = []
    id: str = ""
    parameters: Options = msgspec.field(default_factory=Options)


@route("GET", "/v2")
async def server_metadata(service: Service) -> dict:
    """The server's name, version and extensions."""
    return {"name": "hpq-edge", "version": package_version("hpq-edge"), "extensions": ["binary_tensor_data"]}


@route("GET", "/v2/health/live")
@route("GET", "/v2/health/ready")
async def server_ready(service: Service) -> dict:
    """200 whenever it answers, since inference needs no camera."""
    return {"live": True, "ready": True}


@route("GET", "/v2/models/{model}/ready")
@route("GET", "/v2/models/{model}/versions/{version}/ready")
def model_ready(service: Service, *, model: Model, version: Version | None = None) -> dict:
    """200 for a generation that is whole."""
    _require_model(model)
    service.whole_manifest(version)
    return {"name": MODEL, "ready": True}


@route("GET", "/v2/models/{model}")
@route("GET", "/v2/models/{model}/versions/{version}")
def model_metadata(service: Service, *, model: Model, version: Version | None = None) -> dict:
    """The tensors of the ONNX file."""
    _require_model(model)
    manifest = service.whole_manifest(version)
    example = service.models.encode(np.zeros((1, *manifest.size, 3), np.uint8), manifest.generation)._asdict()
    return {
        "name": MODEL,
        "versions": [str(row.number) for row in generations.stored(service.state.db) if row.kept == "whole"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "image", "datatype": "UINT8", "shape": [-1, *manifest.size, 3]}],
        "outputs": [
            {"name": name, "datatype": kind, "shape": [-1, *example[name].shape[1:]]}
            for name, kind in DATATYPES.items()
        ],
    }


@route("POST", "/v2/models/{model}/infer", body="tensors")
@route("POST", "/v2/models/{model}/versions/{version}/infer", body="tensors")
def infer(
    service: Service, request: Request, tensors: bytes, *, model: Model, version: Version | None = None
) -> dict | Response:
    """Runs the ONNX file on a batch of images of its size."""
    _require_model(model)
    manifest = service.code_space(version)
    asked, images = _parsed(request, tensors, manifest)
    encoding = service.models.encode(images, manifest.generation)._asdict()
    outputs, blobs = [], []
    for wanted in asked.outputs or [Wanted(name) for name in DATATYPES]:  # type: ignore[arg-type]
        tensor = encoding[wanted.name]
        binary = wanted.parameters.binary_data
        outputs.append({"name": wanted.name, "datatype": DATATYPES[wanted.name], "shape": tensor.shape})
        if asked.parameters.binary_data_output if binary is None else binary:
            outputs[-1]["parameters"] = {"binary_data_size": tensor.nbytes}
            blobs.append(tensor.tobytes())
        else:
            outputs[-1]["data"] = tensor.ravel().tolist()
    answer = {"model_name": MODEL, "model_version": str(manifest.generation), "id": asked.id, "outputs": outputs}
    if not blobs:
        return answer
    header = msgspec.json.encode(answer)
    return Response(b"".join([header, *blobs]), 200, {HEADER_LENGTH: str(len(header))}, "application/octet-stream")


def _require_model(model: str) -> None:
    if model != MODEL:
        raise NotFoundError(f"There is no model {model[:50]!r}; the only one is {MODEL!r}.")


def _parsed(request: Request, body: bytes, manifest: Manifest) -> tuple[InferenceRequest, np.ndarray]:
    """The request's JSON part, and its images from that or from the bytes that follow it."""
    try:
        if request.headers.get("content-encoding") in ("gzip", "deflate"):
            body = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, MAX_BODY_BYTES)
        length = int(request.headers.get(HEADER_LENGTH, len(body)))
        asked = msgspec.json.decode(memoryview(body)[:length], type=InferenceRequest)
        [image] = asked.inputs
        if image.shape[0] > MAX_FILES:
            raise TooLargeError(f"A batch holds {MAX_FILES} images at most; send smaller ones.")
        if image.shape[1:] != [*manifest.size, 3]:
            raise ValueError(f"the shape is {image.shape}")
        if image.parameters.binary_data_size is None:
            numbers = np.fromstring(bytes(image.data).translate(None, b"[]").decode(), np.int32, sep=",")
            if len(numbers) and not 0 <= numbers.min() <= numbers.max() <= 255:
                raise ValueError("a number is outside 0 to 255")
            pixels = numbers.astype(np.uint8)
        else:
            pixels = np.frombuffer(body, np.uint8, offset=length)
        if len(pixels) != math.prod(image.shape):
            raise ValueError(f"there are {len(pixels)} numbers for the shape {image.shape}")
        return asked, pixels.reshape(image.shape)
    except (ValueError, msgspec.DecodeError, zlib.error, RecursionError) as error:
        shape = f"[N, {manifest.size[0]}, {manifest.size[1]}, 3]"
        raise UserError(f"The request cannot be read ({error}); send one input `image`, UINT8 {shape}.") from error
