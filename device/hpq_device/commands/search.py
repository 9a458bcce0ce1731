import contextlib
from datetime import datetime

import click

from hpq_edge.options import Invocation, local_time, shared_options


def _time(text: str) -> float:
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()
    raise click.BadParameter("give Unix seconds, or a local time such as '2026-05-01 14:30'.")


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-k", type=int, default=10, show_default=True, help="Moments for each query.")
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's moments.")
@click.option("--scene", type=click.IntRange(0, 2**62), metavar="N", help="Only this scene's.")
@click.option("--since", type=_time, default="-inf", metavar="TIME", help="Unix seconds, or as in '2026-05-01 14:30'.")
@click.option("--until", type=_time, default="inf", metavar="TIME", help="Likewise.")
@shared_options()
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
    from hpq_device.archive.search import Filters, Searcher
    from hpq_device.commands.inputs import counted_frames, finite_sources
    from hpq_device.models import Models
    from hpq_device.state import generations
    from hpq_device.state.folder import State
    from hpq_edge.errors import UserError

    state, sources = State(call.state), finite_sources(files)
    if generations.live(state.db) is None:
        raise UserError(f"{state.path} holds nothing to search; run `hpq-edge daemon` first, or check --state.")
    names = [row[0] for row in state.db.execute("SELECT name FROM streams WHERE frames")]
    if stream_name and stream_name not in names:
        click.echo(f"No stream is called {stream_name!r}; this state has {', '.join(names) or 'none'}.", err=True)
    models = Models(state)
    searcher, filters = Searcher(models), Filters(stream_name, scene, since, until)
    for frame in counted_frames(sources, models.encoder().size):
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
