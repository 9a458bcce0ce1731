"""What goes over HTTP: checked parameters and bounded bodies in, JSON or msgpack out."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from hpq_edge.errors import TooLargeError, UserError
from hpq_edge.images import read_image
from hpq_edge.regions import Region

MAX_BODY_BYTES = 64_000_000
MAX_FILES = 256
MSGPACK = "application/msgpack"
Parameters = TypeVar("Parameters", bound=msgspec.Struct)


def reply(request: Request, content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    if "msgpack" in request.headers.get("accept", ""):
        return Response(msgspec.msgpack.encode(content), status, headers, MSGPACK)
    return Response(msgspec.json.encode(content) + b"\n", status, headers, "application/json")


def parameters(request: Request, schema: type[Parameters]) -> Parameters:
    try:
        return msgspec.convert(dict(request.query_params), schema, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(schema.__struct_fields__)
        raise UserError(f"A parameter is wrong ({error}); this route takes {known}.") from error


class Upload(NamedTuple):
    name: str
    content: bytes

    def pixels(self, size: int, region: str | None) -> np.ndarray:
        return read_image(self.content, size, self.name, Region(region) if region else None).pixels


async def uploaded_images(request: Request) -> list[Upload]:
    """The body, or each file of a multipart form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        try:
            form = await MultiPartParser(request.headers, _bounded(request), max_files=MAX_FILES).parse()
        except (MultiPartException, ValueError) as error:
            raise UserError(f"The form cannot be read ({error}); send up to {MAX_FILES} files with curl -F.") from error
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        images = [Upload(f"The file {file.filename}", await file.read()) for file in files]
        await form.close()
    else:
        images = [
            Upload("The body (with curl, use --data-binary)", b"".join([chunk async for chunk in _bounded(request)]))
        ]
    if not any(image.content for image in images):
        raise UserError("The request holds no image; send one with curl --data-binary @photo.jpg.")
    return images


async def _bounded(request: Request) -> AsyncGenerator[bytes, None]:
    refusal = TooLargeError(f"The body is over {MAX_BODY_BYTES // 10**6} MB; send fewer or smaller images.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise refusal
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > MAX_BODY_BYTES:
            raise refusal
        yield chunk
