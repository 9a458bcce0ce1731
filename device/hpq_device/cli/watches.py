import itertools

import click

from hpq_device.store import watches as stored
from hpq_device.store.folder import State
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation, shared_options


@click.command()
@click.argument("words", nargs=-1, metavar="[add NAME FILE... | remove NAME]")
@shared_options("region")
def watches(call: Invocation, words: tuple[str, ...]) -> None:
    """List the watches.

    `add NAME FILE...` names a few example images, and replaces any watch of that name. The daemon then gives an
    event when a stream starts or stops looking like them.
    """
    state = State(call.state)
    match words:
        case ():
            for row in stored.listing(state.db):
                matching = ", ".join(row["matching"]) or "no stream"
                call.emit(row, f"{row['name']}: matched by {matching} (examples: {row['examples']})")
        case ("add", name, *files) if files:
            count = _add(call, state, name, files)
            call.emit({"name": name, "examples": count}, f"Watching for {name!r} (examples: {count}).")
        case ("remove", name):
            from hpq_device.daemon import changes

            changes.submit(state, changes.RemoveWatch(name))
            call.emit({"name": name, "examples": 0}, f"Removed the watch {name!r}.")
        case _:
            raise click.UsageError("After `watches`, write nothing, `add NAME FILE...` or `remove NAME`.")


def _add(call: Invocation, state: State, name: str, files: list[str]) -> int:
    from hpq_device.cli.foreground import ensure_live_generation
    from hpq_device.cli.inputs import counted_frames, finite_sources
    from hpq_device.daemon import changes
    from hpq_device.store.generations import folder_of
    from hpq_edge.bundle import read_manifest

    sources = finite_sources(call, files)
    stored.check(name, 0)
    if call.settings.daemon.region and "region" not in call.typed:
        raise UserError(
            "These settings give a stream a region, which a watch's examples must show too; "
            "give the same --region, or --region 100%x100%+0+0 for pictures that are cut already."
        )
    ensure_live_generation(state, call.settings)
    frames = counted_frames(sources, read_manifest(folder_of(state, None)).size[0])
    images = [frame.pixels for frame in itertools.islice(frames, stored.MAX_EXAMPLES + 1)]
    changes.submit(state, changes.PutWatch.of(name, images))
    return len(images)
