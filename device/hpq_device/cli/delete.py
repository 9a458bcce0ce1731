import click

from hpq_edge.options import EXACT_UNTIL, SINCE, Invocation, shared_options


@click.command()
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's.")
@click.option("--since", type=SINCE, help="Unix seconds, or as in '2026-05-01 14:30'.")
@click.option("--until", type=EXACT_UNTIL, help="Likewise.")
@shared_options()
def delete(call: Invocation, stream_name: str | None, since: float | None, until: float | None) -> None:
    """Delete the codes, thumbnails, pool and replay images of a stream or a range of time, for good."""
    from hpq_device.daemon import changes
    from hpq_device.store import generations, streams
    from hpq_device.store.deletion import Selection
    from hpq_device.store.folder import State

    if stream_name is None and since is None and until is None:
        raise click.UsageError("Say what to delete, with --stream, --since or --until.")
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until; swap them.")
    state = State(call.state)
    generations.folder_of(state, None)
    streams.require(state.db, stream_name)
    counts = changes.submit(state, changes.Delete(Selection(stream_name, since, until)), dict[str, int])
    call.emit(counts, "Deleted {frames:,} frames and {images:,} training images.".format(**counts))
