"""Codes for images, and search and paging of what is stored."""

import math
from typing import Annotated, Any

from msgspec import Meta

from hpq_device.search.filters import Filters
from hpq_device.search.searcher import MAX_HITS
from hpq_device.store import overview
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.regions import PATTERN
from hpq_server import shapes
from hpq_server.endpoints import Endpoints, Number, Service
from hpq_server.wire import Upload, required

MAX_HITS_IN_ALL = 100_000
route = Endpoints()
After = Annotated[int, Meta(ge=-1, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=100_000)]
Few = Annotated[int, Meta(ge=1, le=200)]
HitCount = Annotated[int, Meta(ge=1, le=MAX_HITS)]
RegionText = Annotated[str, Meta(extra_json_schema={"pattern": f"^{PATTERN}$"})]


@route("POST", "/v1/encode", shapes.Encoded, body="images")
def encode(
    service: Service, images: list[Upload], *, generation: Number | None = None, region: RegionText | None = None
) -> Any:
    """The code of each image, in the live generation's code space or in the one that is named."""
    manifest = service.code_space(generation)
    pixels = [image.pixels(manifest.size[0], region) for image in required(images)]
    codes = service.models.encode(pixels, manifest.generation).code
    return {"generation": manifest.generation, "code": (codes[0] if len(codes) == 1 else codes).tolist()}


@route("GET", "/v1/search", shapes.Hits)
def search_by_id(
    service: Service,
    *,
    id: Number,
    k: HitCount = 10,
    stream: str | None = None,
    scene: Number | None = None,
    since: float = -math.inf,
    until: float = math.inf,
) -> Any:
    """The moments nearest to a stored one."""
    return {"hits": service.archive.by_id(id, k, Filters(stream, scene, since, until))}


@route("POST", "/v1/search", shapes.Hits, body="images")
def search(
    service: Service,
    images: list[Upload],
    *,
    id: Number | None = None,
    k: HitCount = 10,
    stream: str | None = None,
    scene: Number | None = None,
    since: float = -math.inf,
    until: float = math.inf,
    region: RegionText | None = None,
) -> Any:
    """The moments nearest to each image, or with `id` to a stored one."""
    filters, size = Filters(stream, scene, since, until), service.archive.query_size()
    if id is not None:
        return {"hits": service.archive.by_id(id, k, filters)}
    if k * len(images) > MAX_HITS_IN_ALL:
        raise UserError(f"That asks for over {MAX_HITS_IN_ALL:,} hits in all; lower k, or send fewer images.")
    hits = [service.archive.by_image(image.pixels(size, region), k, filters) for image in required(images)]
    return {"hits": hits[0] if len(hits) == 1 else hits}


@route("GET", "/v1/codes", shapes.CodePage)
def codes(service: Service, *, after: After = 0, limit: Limit = 1000) -> Any:
    """Runs of equal codes, in order of id. Pass `next` as `after`."""
    return service.archive.page(max(after, 0), limit)


@route("GET", "/v1/codes/latest", shapes.Codes)
def latest_codes(service: Service) -> Any:
    """Each stream's newest run."""
    return {"codes": service.archive.latest()}


@route("GET", "/v1/moments", shapes.Moments)
def moments(service: Service, *, limit: Few = 24) -> Any:
    """The newest moments."""
    return {"moments": overview.newest_moments(service.state.db, limit)}


@route("GET", "/v1/thumbnails/{id}", "image/jpeg")
def thumbnail(service: Service, *, id: Number) -> bytes:
    """A moment's picture."""
    if image := service.archive.thumbnail(service.archive.find(id)):
        return image
    raise NotFoundError("That moment has no thumbnail; see the settings thumbnails and archive_megabytes.")
