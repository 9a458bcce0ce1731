"""`hpq-edge codes`."""

from pathlib import Path

import click

from hpq_edge.errors import UserError
from hpq_edge.options import Invocation, shared_options


@click.command()
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .npy, .parquet or .faiss."
)
@click.option("--generation", type=int, metavar="N", help="Only this generation's codes.")
@click.option("--stream", "stream_name", metavar="NAME", help="Only this stream's.")
@shared_options()
def codes(call: Invocation, out: Path, generation: int | None, stream_name: str | None) -> None:
    """Write the archive's codes as a NumPy array, a Parquet table or a faiss index.

    An index holds one generation, so with several it writes a file for each, as in codes.3.faiss. So it does
    for codes of different lengths.
    """
    from hpq_device.cli.code_files import WRITERS, CodeRows
    from hpq_device.models.cache import Models
    from hpq_device.records import Selection
    from hpq_device.store import archive, generations, streams
    from hpq_device.store.database import snapshot
    from hpq_device.store.folder import State
    from hpq_edge.console import progress_bar

    suffix = out.suffix.lower()
    if suffix not in WRITERS:
        raise UserError(f"The format of {out} is unknown; end its name with {', '.join(WRITERS)}.")
    state = State(call.state)
    generations.folder_of(state, generation)
    streams.check(state.db, Selection(stream_name))
    models = Models(state)
    out.parent.mkdir(parents=True, exist_ok=True)
    with snapshot(state.db) as db, progress_bar() as progress:
        numbers = [number for number in archive.generations_with_codes(db, stream_name) if generation in (None, number)]
        if not numbers:
            raise UserError("The archive holds no such codes; run `hpq-edge daemon` first, or check the options.")
        shapes = {(manifest.codebooks, manifest.codewords) for manifest in map(models.manifest, numbers)}
        files = {out: numbers}
        if len(shapes) > 1 or (suffix == ".faiss" and len(numbers) > 1):
            files = {out.with_suffix(f".{number}{out.suffix}"): [number] for number in numbers}
        for path, its_numbers in files.items():
            rows = CodeRows(db, models.manifest(its_numbers[0]), its_numbers, stream_name, progress)
            WRITERS[suffix](rows, path)
            record = {"out": str(path), "rows": rows.count, "generations": its_numbers}
            call.emit(record, f"Wrote {rows.count:,} codes to {path}.")
