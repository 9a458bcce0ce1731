import click

from hpq_edge.options import SINCE, UNTIL, Invocation, shared_options
from hpq_edge.times import local_time


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-k", type=int, default=10, show_default=True, help="Moments for each query.")
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's moments.")
@click.option("--scene", type=click.IntRange(0, 2**62), metavar="N", help="Only this scene's.")
@click.option("--since", type=SINCE, default="-inf", help="Unix seconds, or as in '2026-05-01 14:30'.")
@click.option("--until", type=UNTIL, default="inf", help="Likewise.")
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
    from hpq_device.cli.inputs import counted_frames, finite_sources
    from hpq_device.models.cache import Models
    from hpq_device.search.filters import Filters
    from hpq_device.search.searcher import Searcher
    from hpq_device.store import generations, streams
    from hpq_device.store.folder import State
    from hpq_edge.errors import UserError

    if since > until:
        raise click.UsageError("--since is later than --until; swap them.")
    state, sources = State(call.state), finite_sources(call, files, stream_name)
    if generations.live(state.db) is None:
        raise UserError(f"{state.path} holds nothing to search; run `hpq-edge daemon` first, or check --state.")
    try:
        streams.require(state.db, stream_name)
    except UserError as error:
        click.echo(error, err=True)
    ensure_live_generation(state, call.settings)
    searcher, filters = Searcher(Models(state)), Filters(stream_name, scene, since, until)
    for frame in counted_frames(sources, searcher.query_size()):
        hits = searcher.by_image(frame.pixels, k, filters)
        lines = [
            "  {distance:8.3f}  {when}  {stream} frames {frame}-{last_frame}  id {id}  {source}".format(
                when=local_time(hit["time"]), **hit
            )
            for hit in hits
        ]
        title = frame.source if frame.still else f"{frame.source} frame {frame.position}"
        record = {"query": frame.source, "frame": frame.position, "hits": hits}
        call.emit(record, "\n".join([title, *(lines or ["  no stored moment passes"])]))
