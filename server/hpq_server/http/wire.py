"""What goes over HTTP: bounded bodies in, JSON or msgpack out."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from hpq_edge.errors import TooLargeError, UnavailableError, UserError
from hpq_edge.images import read_image
from hpq_edge.regions import Region

MAX_BODY_BYTES = 64_000_000
MAX_HELD_BYTES = 192_000_000  # by all requests together
MAX_FILES = 256
BODY_SECONDS = 120
MSGPACK = "application/msgpack"


def reply(request: Request, content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """The content as JSON, or as msgpack if the request accepts that."""
    if "msgpack" in request.headers.get("accept", ""):
        return Response(msgspec.msgpack.encode(content), status, headers, MSGPACK)
    return Response(msgspec.json.encode(content) + b"\n", status, headers, "application/json")


class Upload(NamedTuple):
    """An image file from a request, and what errors call it."""

    name: str
    content: bytes

    def pixels(self, size: int, region: Region | None) -> np.ndarray:
        return read_image(self.content, size, self.name, region).pixels


class Bodies:
    """Counts the bytes of the bodies in memory. Only the server's event loop uses it."""

    def __init__(self) -> None:
        self.held = 0

    @contextlib.contextmanager
    def allowance(self) -> Iterator["Allowance"]:
        allowance = Allowance(self)
        try:
            yield allowance
        finally:
            self.held -= allowance.received


class Allowance:
    """Reads one request's body, within the limits for one and for all."""

    def __init__(self, bodies: Bodies) -> None:
        self.bodies = bodies
        self.received = 0

    async def raw(self, request: Request) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(request)])

    async def images(self, request: Request) -> list[Upload]:
        """The body, or each file of a multipart form."""
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            try:
                form = await _InMemory(request.headers, self._chunks(request), max_files=MAX_FILES).parse()
            except (MultiPartException, ValueError) as error:
                raise UserError(
                    f"The form cannot be read ({error}); send up to {MAX_FILES} files with curl -F."
                ) from error
            files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
            images = [Upload(f"The file {file.filename}", await file.read()) for file in files]
            await form.close()
        else:
            images = [Upload("The body (with curl, use --data-binary)", await self.raw(request))]
        return images if any(image.content for image in images) else []

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        declared = int(request.headers.get("content-length", 0))
        self._check(declared, declared)
        task = asyncio.current_task()
        assert task
        timer = asyncio.get_running_loop().call_later(BODY_SECONDS, task.cancel)
        try:
            async for chunk in request.stream():
                self._check(self.received + len(chunk), len(chunk))
                self.received += len(chunk)
                self.bodies.held += len(chunk)
                yield chunk
        except asyncio.CancelledError:
            raise UserError(f"The body took over {BODY_SECONDS} s to arrive; send smaller images.") from None
        finally:
            timer.cancel()

    def _check(self, total: int, more: int) -> None:
        if total > MAX_BODY_BYTES:
            raise TooLargeError(f"The body is over {MAX_BODY_BYTES // 10**6} MB; send fewer or smaller images.")
        if self.bodies.held + more > MAX_HELD_BYTES:
            raise UnavailableError(
                f"The requests in hand hold {MAX_HELD_BYTES // 10**6} MB already; try again shortly."
            )


class _InMemory(MultiPartParser):
    spool_max_size = MAX_BODY_BYTES  # a query's picture must not reach the disk


def required(images: list[Upload]) -> list[Upload]:
    """Refuses a request that has no image."""
    if not images:
        raise UserError("The request holds no image; send one with curl --data-binary @photo.jpg.")
    return images
