"""Listing and changing the watches."""

from typing import Annotated

from msgspec import Meta

from hpq_device.daemon import changes, inbox
from hpq_device.search.crops import Crop, crops_for
from hpq_device.store import watches
from hpq_edge.regions import Region
from hpq_server import shapes
from hpq_server.http.endpoints import Endpoints
from hpq_server.http.wire import Upload, required
from hpq_server.routes.parameters import RegionText
from hpq_server.service import Service

route = Endpoints()
WatchName = Annotated[str, Meta(min_length=1, max_length=watches.MAX_NAME)]


@route("GET", "/v1/watches")
def listing(service: Service) -> shapes.Watches:
    """The watches, and the streams that look like each just now."""
    return shapes.Watches(watches.listing(service.state.db))


@route("PUT", "/v1/watches/{name}", body="images")
def put(service: Service, images: list[Upload], *, name: WatchName, region: RegionText | None = None) -> shapes.Done:
    """Names these example images, in place of any watch of that name."""
    watches.check(name, len(required(images)))
    size = service.daemon.live_manifest.size[0]
    crops = crops_for(service.state.db, size, {}) if region is None else [Crop(Region(region))]
    examples = [(crop, [image.pixels(size, crop.region) for image in images]) for crop in crops]
    inbox.submit(service.state, changes.PutWatch.of(name, examples))
    return shapes.Done()


@route("DELETE", "/v1/watches/{name}")
def remove(service: Service, *, name: WatchName) -> shapes.Done:
    """Removes a watch and its examples."""
    watches.require(service.state.db, name)
    inbox.submit(service.state, changes.RemoveWatch(name))
    return shapes.Done()
