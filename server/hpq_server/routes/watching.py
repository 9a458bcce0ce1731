"""What the daemon sees and does: status, health, metrics, events and watches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
import prometheus_client
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import StreamingResponse

from hpq_device.daemon import changes
from hpq_device.store import events, overview, watches
from hpq_device.store.status import read_status
from hpq_edge.errors import NotFoundError
from hpq_edge.images import to_jpeg
from hpq_server import shapes
from hpq_server.endpoints import Endpoints, Number, Service
from hpq_server.routes.archive import After, Limit, RegionText
from hpq_server.wire import Upload, reply, required

EVENT_POLL_SECONDS = 0.25
KEEP_ALIVE_POLLS = 60
route = Endpoints()
WatchName = Annotated[str, Meta(min_length=1, max_length=watches.MAX_NAME)]


@route("GET", "/healthz", shapes.Health)
async def health(service: Service, request: Request) -> Any:
    """200, or 503 while a stream is down, the disk takes no writes or the daemon's loop is stuck."""
    problem = service.daemon.activity()["problem"]
    return reply(request, shapes.Health(False, problem), 503) if problem else {"ok": True}


@route("GET", "/metrics", "text/plain; version=0.0.4")
def metrics(service: Service) -> bytes:
    """For Prometheus."""
    return prometheus_client.generate_latest(service.metrics.registry)


@route("GET", "/v1/status", shapes.Status)
def status(service: Service) -> Any:
    """As `hpq-edge status`."""
    return read_status(service.state, service.daemon.activity())


@route("GET", "/v1/timelines", shapes.Timelines)
def timelines(service: Service) -> Any:
    """For each stream, the frames at which its latest scenes and generations began."""
    return {"timelines": overview.timelines(service.state.db)}


@route("GET", "/v1/picture", "image/jpeg")
def picture(service: Service, *, stream: str) -> bytes:
    """A stream's newest frame, as the encoder saw it."""
    if (ingest := service.daemon.ingests.get(stream)) is None or ingest.picture is None:
        raise NotFoundError(
            f"No frame has come from {stream!r} since the daemon started; /v1/status lists the streams."
        )
    return to_jpeg(ingest.picture, 90)


@route("GET", "/v1/events", shapes.Events)
def event_log(
    service: Service, request: Request, *, after: After = 0, limit: Limit = 1000, last: Number | None = None
) -> Any:
    """Events after an id, or among the `last` so many. With `Accept: text/event-stream`, server-sent events."""
    if last is not None:
        after = max(after, events.last_event_id(service.state.db) - last)
    if "text/event-stream" not in request.headers.get("accept", ""):
        return {"events": events.events_after(service.state.db, after, limit)}
    resumed = request.headers.get("last-event-id", "")
    after = int(resumed[:18]) if resumed.isdecimal() else after
    return StreamingResponse(_event_stream(service, after), media_type="text/event-stream")


async def _event_stream(service: Service, after: int) -> AsyncIterator[bytes]:
    polls = 0
    while not service.closing:
        if polls % KEEP_ALIVE_POLLS == 0:
            yield b": connected\n\n"
        for event in events.events_after(service.state.db, after, 1000):
            after = event["id"]
            yield b"id: %d\ndata: %s\n\n" % (after, msgspec.json.encode(event))
        polls += 1
        await asyncio.sleep(EVENT_POLL_SECONDS)


@route("GET", "/v1/watches", shapes.Watches)
def watch_list(service: Service) -> Any:
    """The watches, and the streams that look like each just now."""
    return {"watches": watches.listing(service.state.db)}


@route("PUT", "/v1/watches/{name}", shapes.Done, body="images")
def put_watch(service: Service, images: list[Upload], *, name: WatchName, region: RegionText | None = None) -> Any:
    """Names these example images, in place of any watch of that name."""
    watches.check(name, len(required(images)))
    pixels = [image.pixels(service.daemon.encoder.size, region) for image in images]
    changes.submit(service.state, changes.PutWatch.of(name, pixels))
    return shapes.Done()


@route("DELETE", "/v1/watches/{name}", shapes.Done)
def remove_watch(service: Service, *, name: WatchName) -> Any:
    """Removes a watch and its examples."""
    watches.require(service.state.db, name)
    changes.submit(service.state, changes.RemoveWatch(name))
    return shapes.Done()
