"""Writes the archive's codes as NumPy, Parquet or a faiss index, a few blocks at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpq_device.store import archive, streams
from hpq_device.store.blocks import Block
from hpq_device.store.database import Connection
from hpq_edge.bundle import Manifest
from hpq_edge.codes import packed_width
from hpq_edge.errors import UserError
from hpq_edge.job import Progress

BLOCKS_AT_ONCE = 256


class CodeRows:
    """A row for each run of some generations, whose codes have the manifest's shape. Use it inside one snapshot."""

    def __init__(
        self, db: Connection, manifest: Manifest, generations: list[int], stream: str | None, progress: Progress
    ) -> None:
        self.manifest = manifest
        self.count = archive.code_bytes_of(db, generations, stream) // packed_width(
            manifest.codebooks, manifest.codewords
        )
        self.dtype = np.dtype(
            [
                *((name, "i8") for name in ("id", "moment", "frame", "last_frame", "generation")),
                ("time", "f8"),
                ("stream", f"U{max(map(len, streams.sources(db)))}"),
                ("code", "u1", (manifest.codebooks,)),
                ("last_time", "f8"),
            ]
        )
        self._blocks = archive.blocks_of(db, generations, stream)
        self._progress = progress

    def __iter__(self) -> Iterator[np.ndarray]:
        """The rows, as structured arrays."""
        done = 0
        while parts := [self._rows_of(block) for block in itertools.islice(self._blocks, BLOCKS_AT_ONCE)]:
            self._progress("writing codes", done / self.count)
            done += sum(map(len, parts))
            yield np.concatenate(parts)

    def _rows_of(self, block: Block) -> np.ndarray:
        details = block.details
        rows = np.empty(len(details.ids), self.dtype)
        rows["id"] = details.ids
        rows["moment"] = details.ids[block.starts].repeat(block.ends - block.starts)
        rows["frame"] = details.frames[:-1]
        rows["last_frame"] = details.frames[1:] - 1
        rows["time"] = details.milliseconds / 1000
        rows["last_time"] = details.last_milliseconds / 1000
        rows["generation"] = block.generation
        rows["stream"] = block.stream
        rows["code"] = block.codes(self.manifest)
        return rows


def write_numpy(rows: CodeRows, path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": rows.dtype.descr, "fortran_order": False, "shape": (rows.count,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(part.data for part in rows)


def write_parquet(rows: CodeRows, path: Path) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UserError("Parquet needs pyarrow; install hpq-edge with the extra [parquet].") from error

    def table(part: np.ndarray) -> "pyarrow.Table":
        code = pyarrow.FixedSizeListArray.from_arrays(part["code"].ravel(), rows.manifest.codebooks)
        return pyarrow.table({name: code if name == "code" else part[name] for name in rows.dtype.names or ()})

    schema = table(np.empty(0, rows.dtype)).schema
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for part in rows:
            writer.write_table(table(part))


def write_faiss(rows: CodeRows, path: Path) -> None:
    """Codeword k is minus the kth unit vector, so a flattened `table` as the query scores minus the distance."""
    import faiss

    codebooks, codewords = rows.manifest.codebooks, rows.manifest.codewords
    bits = (codewords - 1).bit_length()
    inner = faiss.IndexPQ(codebooks * codewords, codebooks, bits, faiss.METRIC_INNER_PRODUCT)
    centroids = np.tile(-np.eye(2**bits, codewords, dtype=np.float32), (codebooks, 1, 1))
    faiss.copy_array_to_vector(centroids.ravel(), inner.pq.centroids)
    inner.is_trained = True
    index = faiss.IndexIDMap(inner)
    for part in rows:
        packed = faiss.pack_bitstrings(part["code"].astype(np.int32), bits)
        index.add_sa_codes(packed, np.ascontiguousarray(part["moment"]))
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]


WRITERS = {".npy": write_numpy, ".parquet": write_parquet, ".faiss": write_faiss}
