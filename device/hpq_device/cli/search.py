"""`hpq-edge search`."""

import click

from hpq_device.records import Hit, Selection
from hpq_edge.options import SINCE, UNTIL, Invocation, shared_options
from hpq_edge.times import local_time


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-k", type=int, default=10, show_default=True, help="Moments for each query.")
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's moments.")
@click.option("--scene", type=click.IntRange(0, 2**62), metavar="N", help="Only this scene's.")
@click.option("--since", type=SINCE, default="-inf", help="Unix seconds, or as in '2026-05-01 14:30'.")
@click.option("--until", type=UNTIL, default="inf", help="Likewise. It includes its own second, or its whole day.")
@shared_options("region")
def search(
    call: Invocation,
    files: tuple[str, ...],
    k: int,
    stream_name: str | None,
    scene: int | None,
    since: float,
    until: float,
) -> None:
    """Find the stored moments nearest to each image or frame in these files and folders."""
    from hpq_device.cli.foreground import ensure_live_generation
    from hpq_device.cli.inputs import counted_frames, finite_sources, typed_crop
    from hpq_device.models.cache import Models
    from hpq_device.search.service import SearchService
    from hpq_device.store import generations
    from hpq_device.store.folder import State
    from hpq_edge.errors import UserError
    from hpq_edge.regions import named_regions

    selection = Selection(stream_name, scene, since, until)
    sources = finite_sources(call, files)
    state = State(call.state)
    if generations.live(state.db) is None:
        raise UserError(f"{state.path} holds nothing to search; run `hpq-edge daemon` first, or check --state.")
    ensure_live_generation(state, call.settings)
    service = SearchService(Models(state))
    typed = typed_crop(call, stream_name)
    crops = [typed] if typed else service.crops(selection, named_regions(call.settings.daemon.region))
    for frames in zip(*(counted_frames(sources, service.picture_size(), crop.region) for crop in crops), strict=True):
        hits = service.by_picture(
            [(crop, frame.pixels) for crop, frame in zip(crops, frames, strict=True)], k, selection
        )
        query = frames[0]
        lines = [_line(hit) for hit in hits] or ["  no stored moment passes"]
        call.emit({"query": query.source, "frame": query.position, "hits": hits}, "\n".join([query.title, *lines]))


def _line(hit: Hit) -> str:
    place = f"{hit.stream} frames {hit.frame}-{hit.last_frame}"
    verdict = "match" if hit.match else ""
    return f"  {hit.similarity:.2f} {verdict:<5}  {local_time(hit.time)}  {place}  id {hit.id}  {hit.source}"
