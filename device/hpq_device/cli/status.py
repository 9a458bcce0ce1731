import click

from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge.options import Invocation, shared_options


@click.command()
@shared_options()
def status(call: Invocation) -> None:
    """Show what a state folder holds, and what its daemon is doing."""
    state = State(call.state)
    now = read_status(state)
    lines = {
        "state": f"{state.path} ({now['bytes'] / 1e6:.1f} MB)" if now["bytes"] else f"nothing at {state.path} yet",
        "daemon": f"running at {now['url']} on {now['provider']}" if now["url"] else "not running",
        "frames": f"{now['frames']:,} stored in all, {now['dropped']:,} dropped"
        + f", {now['deleted']:,} deleted since" * bool(now["deleted"]),
        "generation": "none yet" if now["generation"] is None else now["generation"],
        "scenes": now["scenes"],
        "rounds": f"{now['rounds']} done, {now['pool']} samples waiting"
        + (" (one is {stage}: {done:.0%})".format(**now["training"]) if now["training"] else ""),
        "replay": "{easy} easy, {medium} medium, {hard} hard".format(**now["replay"]),
    }
    lines |= {"problem": now["problem"]} if now["problem"] else {}
    streams = [
        ("stream", "{name}: {frames:,} frames read from {source} ({condition})".format(**s)) for s in now["streams"]
    ]
    call.emit(now, "\n".join(f"{name:<11}{value}" for name, value in (*lines.items(), *streams)))
