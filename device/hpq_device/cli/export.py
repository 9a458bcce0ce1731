"""`hpq-edge export`."""

import shutil
from pathlib import Path

import click
import msgspec

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation, shared_options


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, metavar="DIR", help="Where to.")
@click.option("--generation", type=int, metavar="N", help="This generation, not the live one.")
@click.option(
    "--precision",
    "wanted",
    type=click.Choice(["fp32", "fp16", "int8"]),
    help="Any but the generation's own makes a new generation, which does not go live.",
)
@click.option("--weights", is_flag=True, help="Add what another device needs to go on training this generation.")
@shared_options()
def export(call: Invocation, out: Path, generation: int | None, wanted: str | None, weights: bool) -> None:
    """Write encoder.onnx, which stock ONNX Runtime runs by itself, and manifest.json."""
    from hpq_device.cli import foreground
    from hpq_device.store.folder import State
    from hpq_device.store.generations import whole_folder_of

    state = State(call.state)
    out.mkdir(parents=True, exist_ok=True)
    foreground.ensure_live_generation(state, call.settings)
    manifest = bundle.read_manifest(whole_folder_of(state, generation))
    if wanted and wanted != manifest.precision:
        manifest = bundle.read_manifest(whole_folder_of(state, foreground.convert(state, manifest.generation, wanted)))
    folder = whole_folder_of(state, manifest.generation)
    if out.resolve().is_relative_to(folder.parent.resolve()):
        raise UserError(f"{out} holds the state's own generations; give --out another folder.")
    extras = (bundle.WEIGHTS, bundle.CODEBOOKS)
    if all((out / name).exists() for name in (bundle.MANIFEST, bundle.CODEBOOKS)):
        for name in extras:  # an earlier export's weights would pass for this one's
            (out / name).unlink(missing_ok=True)
    (out / bundle.ENCODER).write_bytes(bundle.read_encoder_graph(folder))
    for name in (bundle.MANIFEST, *(extras if weights else ())):
        shutil.copyfile(folder / name, out / name)
    text = f"Wrote generation {manifest.generation} ({manifest.precision}) to {out / bundle.ENCODER}."
    call.emit({"out": str(out), **msgspec.to_builtins(manifest)}, text)
