"""`hpq-edge watches`, with `add` and `remove`."""

import itertools

import click

from hpq_device.store import watches as stored
from hpq_device.store.folder import State
from hpq_edge.options import Invocation, shared_options


@click.group(invoke_without_command=True)
@shared_options("region")
def watches(call: Invocation) -> None:
    """List the watches, or change them. The daemon gives an event when a stream starts or stops looking like one."""
    for watch in stored.listing(State(call.state).db):
        matching = ", ".join(watch.matching) or "no stream"
        call.emit(watch, f"{watch.name}: matched by {matching} (examples: {watch.examples})")


@watches.command()
@click.argument("name")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@shared_options("region")
def add(call: Invocation, name: str, files: tuple[str, ...]) -> None:
    """Name a few example images, in place of any watch of that name."""
    from hpq_device.cli.foreground import ensure_live_generation
    from hpq_device.cli.inputs import counted_frames, finite_sources, typed_crop
    from hpq_device.daemon import changes, inbox
    from hpq_device.models.cache import Models
    from hpq_device.search.crops import crops_for
    from hpq_edge.regions import named_regions

    sources = finite_sources(call, files)
    stored.check(name, examples=0)
    state = State(call.state)
    ensure_live_generation(state, call.settings)
    size = Models(state).live_manifest().size[0]
    typed = typed_crop(call)
    cropped_examples = []
    for crop in [typed] if typed else crops_for(state.db, size, named_regions(call.settings.daemon.region)):
        frames = itertools.islice(counted_frames(sources, size, crop.region), stored.MAX_EXAMPLES + 1)
        examples = [frame.pixels for frame in frames]
        cropped_examples.append((crop, examples))
    inbox.submit(state, changes.PutWatch.of(name, cropped_examples))
    call.emit({"name": name, "examples": len(examples)}, f"Watching for {name!r} (examples: {len(examples)}).")


@watches.command()
@click.argument("name")
@shared_options("region")
def remove(call: Invocation, name: str) -> None:
    """Remove a watch and its examples."""
    from hpq_device.daemon import changes, inbox

    inbox.submit(State(call.state), changes.RemoveWatch(name))
    call.emit({"name": name, "examples": 0}, f"Removed the watch {name!r}.")
