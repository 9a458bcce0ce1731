"""How a route is declared. One declaration gives its checks, its reply and its OpenAPI entry.

Litestar does the same from msgspec's types, but importing it would add a sixth to the daemon's start.
"""

import asyncio
import inspect
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints

import msgspec
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response

from hpq_edge.errors import UserError
from hpq_server.http.wire import Bodies, reply
from hpq_server.service import Service

MOST_PICTURE_THREADS, OTHER_THREADS = 8, 3
Handler = TypeVar("Handler", bound=Callable[..., Any])
Body = Literal["images", "tensors"]  # the handler's argument of that name gets the request's body
Responder = Callable[[Request], Awaitable[Response]]
Number = Annotated[int, Meta(ge=0, le=2**62)]


class Workers:
    """The threads that run handlers, and the count of the bodies in memory."""

    def __init__(self) -> None:
        self.bodies = Bodies()
        # Pictures have threads of their own, so that a queue of them holds up no other request.
        self.pictures = ThreadPoolExecutor(min(MOST_PICTURE_THREADS, len(os.sched_getaffinity(0))), "pictures")
        self.others = ThreadPoolExecutor(OTHER_THREADS, "requests")

    def shut_down(self) -> None:
        for threads in (self.pictures, self.others):
            threads.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class Endpoint:
    """One method of one path."""

    method: str
    path: str
    handler: Callable[..., Any]
    parameters: type[msgspec.Struct]
    returns: Any  # a type of `shapes`, or a media type
    body: Body | None
    status: int

    def responder(self, service: Service, workers: Workers) -> Responder:
        """The function that answers a request. A handler that is not a coroutine runs on a worker thread."""
        wants_request = "request" in inspect.signature(self.handler).parameters
        is_coroutine = inspect.iscoroutinefunction(self.handler)
        threads = workers.pictures if self.body else workers.others

        def answer(request: Request, arguments: dict[str, Any]) -> Response:
            return self._response(request, self.handler(service, **arguments))

        async def respond(request: Request) -> Response:
            started = time.perf_counter()
            arguments = self._checked_parameters(request)
            if wants_request:
                arguments["request"] = request
            with workers.bodies.allowance() as allowance:
                if self.body:
                    read = allowance.images if self.body == "images" else allowance.raw
                    arguments[self.body] = await read(request)
                if is_coroutine:
                    response = self._response(request, await self.handler(service, **arguments))
                else:
                    response = await asyncio.get_running_loop().run_in_executor(threads, answer, request, arguments)
            service.metrics.note_request(self.path, time.perf_counter() - started)
            return response

        return respond

    def _checked_parameters(self, request: Request) -> dict[str, Any]:
        try:
            given = {**request.query_params, **request.path_params}
            return msgspec.structs.asdict(msgspec.convert(given, self.parameters, strict=False))
        except msgspec.ValidationError as error:
            known = ", ".join(self.parameters.__struct_fields__) or "none"
            raise UserError(f"A parameter is wrong ({error}); this route takes {known}.") from error

    def _response(self, request: Request, content: Any) -> Response:
        if isinstance(content, Response):
            return content
        if isinstance(self.returns, str):
            return Response(content, self.status, media_type=self.returns)
        return reply(request, content, self.status)


class Endpoints(list[Endpoint]):
    """A list of routes, and the decorator that adds one to it."""

    def __call__(
        self, method: str, path: str, media_type: str | None = None, body: Body | None = None, status: int = 200
    ) -> Callable[[Handler], Handler]:
        """The handler's keyword-only arguments are the parameters, and its docstring is the description.

        Its return type describes the reply, unless a `media_type` is given. A `Response` in that type is left out.
        """

        def declare(handler: Handler) -> Handler:
            types = get_type_hints(handler, include_extras=True)
            returns = media_type or (get_args(types["return"]) or [types["return"]])[0]
            self.append(Endpoint(method, path, handler, _parameters_of(handler, types), returns, body, status))
            return handler

        return declare


def _parameters_of(handler: Callable[..., Any], types: dict[str, Any]) -> type[msgspec.Struct]:
    fields: list[Any] = []
    for name, parameter in inspect.signature(handler).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
            # msgspec would read the text `null` as None, which only leaving a parameter out may mean.
            fields.append((name, get_args(types[name])[0] if default is None else types[name], default))
    return msgspec.defstruct(handler.__name__, fields, kw_only=True, forbid_unknown_fields=True)
