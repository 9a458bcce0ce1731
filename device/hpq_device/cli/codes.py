from pathlib import Path

import click

from hpq_edge.errors import UserError
from hpq_edge.options import Invocation, shared_options

FORMATS = {".npy": "write_numpy", ".parquet": "write_parquet", ".faiss": "write_faiss"}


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
    from hpq_device.models.cache import Models
    from hpq_device.store import streams
    from hpq_device.store.code_files import CodeTables
    from hpq_device.store.database import snapshot
    from hpq_device.store.folder import State
    from hpq_edge.console import progress_bar

    if (suffix := out.suffix.lower()) not in FORMATS:
        raise UserError(f"The format of {out} is unknown; end its name with {', '.join(FORMATS)}.")
    models = Models(State(call.state))
    models.number(generation)
    streams.require(models.state.db, stream_name)
    out.parent.mkdir(parents=True, exist_ok=True)
    with snapshot(models.state.db) as db, progress_bar() as progress:
        query = "SELECT DISTINCT generation FROM blocks WHERE coalesce(stream = ?, 1) AND coalesce(generation = ?, 1)"
        if not (numbers := sorted(row[0] for row in db.execute(query, (stream_name, generation)))):
            raise UserError("The archive holds no such codes; run `hpq-edge daemon` first, or check the options.")
        shapes = {(manifest.codebooks, manifest.codewords) for manifest in map(models.manifest, numbers)}
        apart = len(shapes) > 1 or (suffix == ".faiss" and len(numbers) > 1)
        files = {out.with_suffix(f".{n}{out.suffix}"): [n] for n in numbers} if apart else {out: numbers}
        for path, own in files.items():
            rows = getattr(CodeTables(models, own, stream_name, progress), FORMATS[suffix])(path)
            call.emit({"out": str(path), "rows": rows, "generations": own}, f"Wrote {rows:,} codes to {path}.")
