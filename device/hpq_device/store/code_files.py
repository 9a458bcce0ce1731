"""Writes the archive's codes as NumPy, Parquet or a faiss index, a few blocks at a time."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.store import blocks
from hpq_edge.codes import packed_width
from hpq_edge.errors import UserError
from hpq_edge.job import Progress

BLOCKS_AT_ONCE = 256


class CodeTables:
    """For generations with one shape of code. Use it inside one snapshot of the database."""

    def __init__(self, models: Models, generations: list[int], stream: str | None, progress: Progress) -> None:
        self.models, self.db, self.progress = models, models.state.db, progress
        self.where = f"generation IN ({','.join(map(str, generations))}) AND (?1 IS NULL OR stream = ?1)", (stream,)
        self.codebooks, self.codewords = (first := models.manifest(generations[0])).codebooks, first.codewords
        longest = self.db.execute("SELECT max(length(name)) FROM streams").fetchone()[0]
        self.row = np.dtype(
            [
                *((name, "i8") for name in ("id", "moment", "frame", "last_frame", "generation")),
                ("time", "f8"),
                ("stream", f"U{longest}"),
                ("code", "u1", (self.codebooks,)),
            ]
        )

    def write_numpy(self, path: Path) -> int:
        query = f"SELECT total(length(codes)) FROM blocks WHERE {self.where[0]}"
        count = int(self.db.execute(query, self.where[1]).fetchone()[0]) // packed_width(self.codebooks, self.codewords)
        with path.open("wb") as file:
            header = {"descr": self.row.descr, "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(part.data for part in self._parts())
        return count

    def write_parquet(self, path: Path) -> int:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError as error:
            raise UserError("Parquet needs pyarrow; install hpq-edge with the extra [parquet].") from error

        def table(part: np.ndarray) -> "pyarrow.Table":
            code = pyarrow.FixedSizeListArray.from_arrays(part["code"].ravel(), self.codebooks)
            return pyarrow.table({name: code if name == "code" else part[name] for name in self.row.names or ()})

        count = 0
        with (
            path.open("wb") as file,
            pyarrow.parquet.ParquetWriter(file, table(np.empty(0, self.row)).schema) as writer,
        ):
            for part in self._parts():
                writer.write_table(table(part))
                count += len(part)
        return count

    def write_faiss(self, path: Path) -> int:
        """Codeword k is minus the kth unit vector, so a flattened `table` as the query scores minus the distance."""
        import faiss

        bits, words = (self.codewords - 1).bit_length(), self.codewords
        inner = faiss.IndexPQ(self.codebooks * words, self.codebooks, bits, faiss.METRIC_INNER_PRODUCT)
        centroids = np.tile(-np.eye(2**bits, words, dtype=np.float32), (self.codebooks, 1, 1))
        faiss.copy_array_to_vector(centroids.ravel(), inner.pq.centroids)
        inner.is_trained = True
        index = faiss.IndexIDMap(inner)
        for part in self._parts():
            packed = faiss.pack_bitstrings(part["code"].astype(np.int32), bits)
            index.add_sa_codes(packed, np.ascontiguousarray(part["moment"]))
        with path.open("wb") as file:
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]
        return index.ntotal

    def _parts(self) -> Iterator[np.ndarray]:
        total, done = (
            self.db.execute(f"SELECT count(*) FROM blocks WHERE {self.where[0]}", self.where[1]).fetchone()[0],
            0,
        )
        rows = self.db.execute(f"SELECT * FROM blocks NOT INDEXED WHERE {self.where[0]}", self.where[1])
        while some := rows.fetchmany(BLOCKS_AT_ONCE):
            self.progress("writing codes", done / total)
            done += len(some)
            yield np.concatenate(list(map(self._runs, some)))

    def _runs(self, row: sqlite3.Row) -> np.ndarray:
        details, starts = blocks.details_of(row["details"]), blocks.starts_of(row).astype(int)
        runs = np.empty(len(details.ids), self.row)
        runs["id"], runs["moment"] = details.ids, details.ids[starts].repeat(np.diff(starts, append=len(runs)))
        runs["frame"], runs["last_frame"], runs["time"] = (
            details.frames[:-1],
            details.frames[1:] - 1,
            details.milliseconds / 1000,
        )
        runs["generation"], runs["stream"] = row["generation"], row["stream"]
        runs["code"] = blocks.codes_of(row, self.models.manifest(row["generation"]))
        return runs
