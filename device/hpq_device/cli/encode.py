"""`hpq-edge encode`."""

import itertools

import click

from hpq_edge.options import Invocation, shared_options

FRAMES_AT_ONCE = 32


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--generation", type=int, metavar="N", help="Use this generation, not the live one.")
@shared_options("region")
def encode(call: Invocation, files: tuple[str, ...], generation: int | None) -> None:
    """Print the code of each image or frame in these files and folders. Nothing is added to the archive."""
    from hpq_device.cli.foreground import ensure_live_generation
    from hpq_device.cli.inputs import counted_frames, finite_sources, sole_region
    from hpq_device.models.cache import Models
    from hpq_device.store.folder import State

    sources = finite_sources(call, files)
    state = State(call.state)
    ensure_live_generation(state, call.settings)
    encoder = Models(state).encoder(generation)
    region = sole_region(call, state.db, encoder.size)
    for source in sources:  # one at a time, so that a bad file does not cost the codes of those before it
        frames = counted_frames([source], encoder.size, region)
        while batch := list(itertools.islice(frames, FRAMES_AT_ONCE)):
            codes = encoder.encode([frame.pixels for frame in batch]).code
            for frame, code in zip(batch, codes.tolist(), strict=True):
                record = {
                    "source": frame.source,
                    "frame": frame.position,
                    "generation": encoder.generation,
                    "code": code,
                }
                call.emit(record, f"{frame.title}  generation {encoder.generation}  {' '.join(map(str, code))}")
