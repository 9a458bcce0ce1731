import click

from hpq_edge.options import LEARNING, Invocation, shared_options


@click.command()
@click.option("--once", is_flag=True, help="Exit when the finite streams and their rounds are done.")
@shared_options("stream", "region", "host", "port", "fps", "every_frame", "train", "trainer", "mqtt", *LEARNING)
def daemon(call: Invocation, once: bool) -> None:
    """Read streams, store a code for every frame, learn from what is new, and serve it all over HTTP."""
    from hpq_server.assembly import run_daemon  # only now, so that --help is instant

    run_daemon(call, once)
