"""`hpq-edge daemon`. It lives here, since the daemon is put together with its server."""

import click

from hpq_edge.options import LEARNING, Invocation, shared_options


@click.command()
@click.option("--once", is_flag=True, help="Exit when the finite streams and their rounds are done.")
@click.option(
    "--read-again",
    multiple=True,
    metavar="PATH",
    help="Store this file, folder or URL anew, though it was read before.",
)
@shared_options("stream", "region", "host", "port", "fps", "every_frame", "train", "trainer", "mqtt", *LEARNING)
def daemon(call: Invocation, once: bool, read_again: tuple[str, ...]) -> None:
    """Read streams, store a code for every frame, learn from what is new, and serve it all over HTTP."""
    from hpq_server.assembly import run_daemon  # only now, so that --help is instant

    run_daemon(call, once, read_again)
