"""Codes for images, and search, paging and backup of what is stored."""

import math
from typing import Annotated

from msgspec import Meta
from starlette.responses import StreamingResponse

from hpq_device.records import Hit, Selection
from hpq_device.search.crops import Crop
from hpq_device.search.service import MAX_HITS
from hpq_device.store import archive, backup, thumbnails
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.regions import Region
from hpq_server import shapes
from hpq_server.http.endpoints import Endpoints, Number
from hpq_server.http.wire import Upload, required
from hpq_server.routes.parameters import After, Limit, PictureLimit, RegionText
from hpq_server.service import Service

MAX_HITS_IN_ALL = 100_000
route = Endpoints()
HitCount = Annotated[int, Meta(ge=1, le=MAX_HITS)]


@route("POST", "/v1/encode", body="images")
def encode(
    service: Service, images: list[Upload], *, generation: Number | None = None, region: RegionText | None = None
) -> shapes.Encoded:
    """The code of each image, in the live generation's code space or in the one that is named."""
    manifest = service.code_space(generation)
    pixels = [image.pixels(manifest.size[0], None if region is None else Region(region)) for image in required(images)]
    codes = service.models.encode(pixels, manifest.generation).code
    return shapes.Encoded(manifest.generation, (codes[0] if len(codes) == 1 else codes).tolist())


@route("GET", "/v1/search")
def search_by_id(
    service: Service,
    *,
    id: Number,
    k: HitCount = 10,
    stream: str | None = None,
    scene: Number | None = None,
    since: float = -math.inf,
    until: float = math.inf,
) -> shapes.Hits:
    """The moments nearest to a stored one."""
    return shapes.Hits([*service.search.by_id(id, k, Selection(stream, scene, since, until))])


@route("POST", "/v1/search", body="images")
def search(
    service: Service,
    images: list[Upload],
    *,
    k: HitCount = 10,
    stream: str | None = None,
    scene: Number | None = None,
    since: float = -math.inf,
    until: float = math.inf,
    region: RegionText | None = None,
) -> shapes.Hits:
    """The moments nearest to each image."""
    selection = Selection(stream, scene, since, until)
    if k * len(images) > MAX_HITS_IN_ALL:
        raise UserError(f"That asks for over {MAX_HITS_IN_ALL:,} hits in all; lower k, or send fewer images.")
    size = service.search.picture_size()
    crops = service.search.crops(selection) if region is None else [Crop(Region(region))]

    def hits_of(image: Upload) -> list[Hit]:
        return service.search.by_picture([(crop, image.pixels(size, crop.region)) for crop in crops], k, selection)

    hits = [hits_of(image) for image in required(images)]
    return shapes.Hits([*hits[0]] if len(hits) == 1 else [*hits])


@route("GET", "/v1/codes")
def codes(service: Service, *, after: After = 0, limit: Limit = 1000) -> shapes.CodePage:
    """Runs of equal codes, in order of id. Pass `next` as `after`."""
    return archive.page(service.state.db, service.models.manifest, max(after, 0), limit)


@route("GET", "/v1/codes/latest")
def latest_codes(service: Service) -> shapes.Codes:
    """Each stream's newest run."""
    return shapes.Codes(archive.latest_runs(service.state.db, service.models.manifest))


@route("GET", "/v1/moments")
def moments(service: Service, *, limit: PictureLimit = 24) -> shapes.Moments:
    """The newest moments."""
    return shapes.Moments(archive.newest_moments(service.state.db, limit))


@route("GET", "/v1/thumbnails/{id}", "image/jpeg")
def thumbnail(service: Service, *, id: Number) -> bytes:
    """A moment's picture."""
    db = service.state.db
    if image := thumbnails.get(db, archive.find(db, id).moment_id):
        return image
    raise NotFoundError("That moment has no thumbnail; see the settings thumbnails and archive_megabytes.")


@route("GET", "/v1/backup", "application/x-tar")
def state_folder(service: Service) -> StreamingResponse:
    """A copy of the state folder, as a tar file."""
    with service.backup_lock:
        return StreamingResponse(backup.as_tar(service.state), media_type="application/x-tar")
