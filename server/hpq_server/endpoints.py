"""How a route is declared. One declaration gives its checks, its reply and its OpenAPI entry."""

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

from hpq_device.daemon.loop import Daemon
from hpq_device.jobs.retirement import IN_USE, with_use_of
from hpq_device.search.searcher import Searcher
from hpq_device.store import generations
from hpq_device.store.database import fact
from hpq_edge.bundle import Manifest
from hpq_edge.errors import UserError
from hpq_server.metrics import Metrics
from hpq_server.wire import Bodies, reply

Number = Annotated[int, Meta(ge=0, le=2**62)]
Handler = TypeVar("Handler", bound=Callable[..., Any])
Body = Literal["images", "tensors"]


class Service:
    """What the handlers share."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.models, self.state = daemon, daemon.models, daemon.state
        self.archive, self.metrics, self.bodies = Searcher(daemon.models), Metrics(daemon), Bodies()
        self.closing = False
        # Pictures have threads of their own, so that a queue of them holds up no other request.
        self.picture_threads = ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))), "pictures")
        self.other_threads = ThreadPoolExecutor(3, "requests")

    def code_space(self, generation: int | None) -> Manifest:
        """The live generation's, or that of one which a consumer relies on, and which is then kept whole."""
        if generation is None:
            return self.daemon.encoder.manifest
        generations.whole_folder_of(self.state, generation)
        self.daemon.notes[IN_USE] = with_use_of(
            self.daemon.notes.get(IN_USE) or fact(self.state.db, IN_USE), generation
        )
        return self.models.manifest(generation)


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Any]
    parameters: type[msgspec.Struct]
    returns: Any  # a type of `shapes`, or a media type
    body: Body | None
    status: int

    def bound(self, service: Service) -> Callable[[Request], Awaitable[Response]]:
        wants_request = "request" in inspect.signature(self.handler).parameters
        threads = service.picture_threads if self.body else service.other_threads
        blocks, observe = not inspect.iscoroutinefunction(self.handler), service.metrics.timer(self.path)

        async def respond(request: Request) -> Response:
            started, arguments = time.perf_counter(), self._checked(request)
            if wants_request:
                arguments["request"] = request
            with service.bodies.allowance() as allowance:
                if self.body:
                    arguments[self.body] = await (allowance.images if self.body == "images" else allowance.raw)(request)
                if blocks:
                    work = lambda: self._answer(request, self.handler(service, **arguments))  # noqa: E731
                    response = await asyncio.get_running_loop().run_in_executor(threads, work)
                else:
                    response = self._answer(request, await self.handler(service, **arguments))
            observe(time.perf_counter() - started)
            return response

        return respond

    def _checked(self, request: Request) -> dict[str, Any]:
        given = (
            {**request.query_params, **request.path_params} if request.scope["query_string"] else request.path_params
        )
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self.parameters, strict=False))
        except msgspec.ValidationError as error:
            known = ", ".join(self.parameters.__struct_fields__) or "none"
            raise UserError(f"A parameter is wrong ({error}); this route takes {known}.") from error

    def _answer(self, request: Request, content: Any) -> Response:
        if isinstance(content, Response):
            return content
        if isinstance(self.returns, str):
            return Response(content, self.status, media_type=self.returns)
        return reply(request, content, self.status)


class Endpoints(list[Endpoint]):
    def __call__(
        self, method: str, path: str, returns: Any, body: Body | None = None, status: int = 200
    ) -> Callable[[Handler], Handler]:
        """The handler's keyword-only arguments are the route's parameters, and its docstring the description."""

        def declare(handler: Handler) -> Handler:
            types, fields = get_type_hints(handler, include_extras=True), list[Any]()
            for name, parameter in inspect.signature(handler).parameters.items():
                if parameter.kind is parameter.KEYWORD_ONLY:
                    default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
                    # msgspec would read the text `null` as None, which only leaving a parameter out may mean.
                    fields.append((name, get_args(types[name])[0] if default is None else types[name], default))
            parameters = msgspec.defstruct(handler.__name__, fields, kw_only=True, forbid_unknown_fields=True)
            self.append(Endpoint(method, path, handler, parameters, returns, body, status))
            return handler

        return declare
