"""The archive against a plain list of everything that was put in."""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpq_device.archive import search, writer
from hpq_device.archive.budget import evict
from hpq_device.archive.search import Filters, Probe, Searcher
from hpq_device.archive.writer import ArchiveWriter
from hpq_device.state.database import fact
from hpq_device.state.folder import State
from hpq_device.streams.frame import Frame
from hpq_edge import codes
from hpq_edge.retrieval import unit

MANIFEST = SimpleNamespace(generation=0, codebooks=8, codewords=8)
PIXELS = np.zeros((8, 8, 3), np.uint8)


@contextlib.contextmanager
def filled(seed, frames, change=0.5, drift=0.1):
    """Two interleaved streams. Yields a searcher, the writing connection, and each stream's codes frame by frame."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, (state := State(Path(folder))).writing(0) as db:
        db.executemany("INSERT INTO streams (name, source) VALUES (?, '')", ["a", "b"])
        writers = {name: ArchiveWriter(db, name, 0, MANIFEST) for name in "ab"}
        stored, direction = {"a": [], "b": []}, unit(rng.normal(size=32))
        for _ in range(frames):
            name = rng.choice(["a", "b"]).item()
            same = stored[name] and rng.random() > change
            stored[name].append(stored[name][-1] if same else rng.integers(8, size=8).tolist())
            direction = unit(direction + drift * unit(rng.normal(size=32)))
            writers[name].add([Frame(PIXELS, len(stored[name]) / 10, name, 0)], [bytes(stored[name][-1])], [direction])
        for each in writers.values():
            each.save()
        db.commit()
        yield Searcher(SimpleNamespace(state=state, manifest=lambda number: MANIFEST)), db, stored


@settings(max_examples=15)
@given(seed=st.integers(0, 99), frames=st.integers(1, 300), limit=st.integers(1, 50))
def test_paging_gives_back_every_frame_in_order(seed, frames, limit):
    with mock.patch.object(writer, "MAX_RUNS", 16), filled(seed, frames) as (archive, _, stored):
        read, after = {"a": [], "b": []}, 0
        while (page := archive.page(after, limit))["codes"]:
            assert [run["id"] for run in page["codes"]] == list(range(after + 1, page["next"] + 1))
            for run in page["codes"]:
                assert (run["frame"], run["time"]) == (len(read[run["stream"]]), (run["frame"] + 1) / 10)
                read[run["stream"]] += [run["code"]] * (run["last_frame"] - run["frame"] + 1)
            after = page["next"]
        assert read == stored
        assert {run["stream"]: run["code"] for run in archive.latest()} == {s: c[-1] for s, c in stored.items() if c}


@settings(max_examples=15)
@given(seed=st.integers(0, 99), k=st.integers(1, 40))
def test_search_is_exact_and_so_are_its_filters(seed, k):
    small = mock.patch.object(writer, "MAX_RUNS", 16), mock.patch.object(search, "BLOCKS_AT_ONCE", 3)
    with small[0], small[1], filled(seed, 300) as (archive, db, stored):
        db.executescript(
            "INSERT INTO scenes VALUES (1, 'a'), (2, 'a');"
            "INSERT INTO stretches VALUES ('a', 0, 1), ('a', 40, 2), ('a', 90, 1)"
        )
        table = np.random.default_rng(seed).random((8, 8), np.float32)

        def hits(count, **filters):
            return archive._search({0: Probe(table, bytes(16))}, count, Filters(**filters))

        everything = hits(1000)
        assert sum(hit["last_frame"] - hit["frame"] + 1 for hit in everything) == 300
        for hit in everything:
            own = np.array(stored[hit["stream"]][hit["frame"] : hit["last_frame"] + 1])
            assert hit["distance"] == pytest.approx(codes.distances(table, own).min(), rel=1e-5)
        assert hits(k) == sorted(everything, key=lambda hit: hit["distance"])[:k]
        assert hits(k, stream="b") == [hit for hit in everything if hit["stream"] == "b"][:k]
        assert hits(k, since=3, until=9) == [hit for hit in everything if 3 <= hit["time"] <= 9][:k]
        assert hits(k, scene=2) == [hit for hit in everything if hit["stream"] == "a" and 40 <= hit["frame"] < 90][:k]


def test_a_restless_video_takes_under_sixteen_bytes_a_frame():
    with filled(0, 3000, change=1, drift=0.2) as (_, db, _stored):
        assert db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0] / 3000 < 16


def test_thumbnails_are_evicted_before_codes_and_paging_says_so():
    with mock.patch.object(writer, "MAX_RUNS", 16), filled(0, 300) as (archive, db, _):
        code_bytes = db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0]
        with db:
            evict(db, code_bytes)
        assert archive.thumbnail(1) is None
        assert not archive.page(0, 10)["evicted"]
        with db:
            evict(db, code_bytes // 2)
        assert fact(db, "archive_bytes") == db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0] <= code_bytes // 2
        assert archive.page(0, 10)["evicted"]
        assert len(archive.page(0, 10)["codes"]) == 10
