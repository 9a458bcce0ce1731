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

from hpq_device.capture.frame import Frame
from hpq_device.models.look import Probe
from hpq_device.search import catalog, ranking, searcher, segment, signatures
from hpq_device.search.filters import Filters
from hpq_device.search.searcher import Searcher
from hpq_device.store import writer
from hpq_device.store.budget import evict
from hpq_device.store.database import fact
from hpq_device.store.deletion import Selection, delete
from hpq_device.store.folder import State
from hpq_device.store.writer import ArchiveWriter
from hpq_edge import codes, sketches
from hpq_edge.retrieval import unit

MANIFEST = SimpleNamespace(generation=0, codebooks=8, codewords=8)
PIXELS = np.zeros((8, 8, 3), np.uint8)


@contextlib.contextmanager
def everything_small(memory=10**6):
    """So that a few hundred frames make many blocks, shelves and cells."""
    with (
        mock.patch.object(writer, "MAX_RUNS", 8),
        mock.patch.multiple(catalog, SEGMENT_BLOCKS=12, TAIL_BLOCKS=2, MEMORY_BYTES=memory),
        mock.patch.object(catalog, "SIGNATURE_MEMORY_BYTES", 2 * memory),
        mock.patch.object(ranking, "MANY_TIES", 0),
        mock.patch.object(signatures, "BLOCKS_AT_ONCE", 3),
        mock.patch.object(segment, "FIRST_LOOK", 4),
        mock.patch.object(searcher, "FEW_BLOCKS", 2),
    ):
        yield


@contextlib.contextmanager
def filled(seed, frames, change=0.5, drift=0.1, codewords=8):
    """Two interleaved streams. Yields a searcher, the writing connection, and each stream's codes frame by frame."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, (state := State(Path(folder))).writing(0) as db:
        db.executemany("INSERT INTO streams (name, source) VALUES (?, '')", ["a", "b"])
        writers = {name: ArchiveWriter(db, name, 0, MANIFEST) for name in "ab"}
        stored, direction = {"a": [], "b": []}, unit(rng.normal(size=32))
        for _ in range(frames):
            name = rng.choice(["a", "b"]).item()
            same = stored[name] and rng.random() > change
            stored[name].append(
                stored[name][-1] if same else [*rng.integers(codewords, size=7).tolist(), int(rng.integers(3))]
            )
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


@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 40),
    codewords=st.sampled_from([1, 2, 8]),
    memory=st.sampled_from([300, 10**6]),
)
def test_search_is_exact_and_so_are_its_filters(seed, k, codewords, memory):
    with everything_small(memory), filled(seed, 300, codewords=codewords) as (archive, db, stored):
        db.executescript(
            "INSERT INTO scenes VALUES (1, 'a'), (2, 'a');"
            "INSERT INTO stretches VALUES ('a', 0, 1), ('a', 40, 2), ('a', 90, 1)"
        )
        table = np.random.default_rng(seed).random((8, 8), np.float32)

        def hits(count, **filters):
            return archive.by_probes({0: Probe(table, np.linspace(-1, 1, 128))}, count, Filters(**filters))

        everything = hits(1000)
        assert sum(hit["last_frame"] - hit["frame"] + 1 for hit in everything) == 300
        for hit in everything:
            own = np.array(stored[hit["stream"]][hit["frame"] : hit["last_frame"] + 1])
            assert hit["distance"] == pytest.approx(codes.distances(table, own).min(), rel=1e-5)
        assert hits(k) == sorted(everything, key=lambda hit: hit["distance"])[:k]
        assert hits(k, stream="b") == [hit for hit in everything if hit["stream"] == "b"][:k]
        assert hits(k, since=3, until=9) == [hit for hit in everything if 3 <= hit["time"] <= 9][:k]
        assert hits(k, scene=2) == [hit for hit in everything if hit["stream"] == "a" and 40 <= hit["frame"] < 90][:k]


@pytest.mark.parametrize("memory", [300, 10**6])
def test_among_equal_codes_each_moment_is_found_first_by_its_own_signature(memory):
    with everything_small(memory), filled(0, 150, drift=2) as (archive, _, _stored):
        for moment in all_moments(archive):
            place = archive.find(moment["id"])
            own = np.frombuffer(place.block["signatures"], sketches.SIGNATURE)[place.moment, None]
            [hit] = archive.by_probes({0: Probe(np.zeros((8, 8)), sketches.signs(own)[0])}, 1, Filters())
            assert hit["id"] == moment["id"]


def test_a_restless_video_takes_under_sixteen_bytes_a_frame():
    with filled(0, 3000, change=1, drift=0.2) as (_, db, _stored):
        assert db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0] / 3000 < 16


def test_thumbnails_are_evicted_before_codes_and_paging_says_so():
    with mock.patch.object(writer, "MAX_RUNS", 16), filled(0, 300) as (archive, db, _):
        code_bytes = db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0]
        with db:
            evict(db, code_bytes)
        assert archive.thumbnail(archive.find(1)) is None
        assert not archive.page(0, 10)["evicted"]
        with db:
            evict(db, code_bytes // 2)
        assert fact(db, "archive_bytes") == db.execute("SELECT sum(bytes) FROM blocks").fetchone()[0] <= code_bytes // 2
        assert archive.page(0, 10)["evicted"]
        assert len(archive.page(0, 10)["codes"]) == 10


def all_moments(archive):
    return archive.by_probes({0: Probe(np.arange(64.0).reshape(8, 8), np.ones(128))}, 1000, Filters())


def frames_in(spans):
    return sorted((span["stream"], frame) for span in spans for frame in range(span["frame"], span["last_frame"] + 1))


def test_one_searcher_follows_an_archive_that_grows_and_is_evicted():
    with everything_small(), filled(0, 100) as (archive, db, stored):
        rng, growing = np.random.default_rng(0), ArchiveWriter(db, "a", len(stored["a"]), MANIFEST)
        for step in range(120):
            with db:
                for _ in range(rng.integers(5)):
                    code, direction = bytes(rng.integers(2, size=8).tolist()), unit(rng.normal(size=2))
                    growing.add([Frame(PIXELS, step, "a", 0)], [code], [direction])
                growing.save()
                evict(db, 3000 if step > 60 else 10**6)
            assert frames_in(all_moments(archive)) == frames_in(archive.page(0, 1000)["codes"])
        assert archive.page(0, 1)["evicted"]


@given(
    seed=st.integers(0, 99), since=st.integers(0, 150), length=st.integers(0, 100), stream=st.sampled_from(["a", None])
)
def test_deleting_a_range_takes_its_runs_and_leaves_the_rest_as_it_was(seed, since, length, stream):
    since, until = since / 10, (since + length) / 10
    with everything_small(), filled(seed, 300, drift=0.3) as (archive, db, _):
        before, moments = archive.page(0, 1000)["codes"], all_moments(archive)
        counts = delete(db, Selection(stream, since, until), lambda number: MANIFEST)
        after, next_id = [], 0
        while (page := archive.page(next_id, 7))["codes"]:
            after, next_id = after + page["codes"], page["next"]

        def chosen(run):
            return stream in (None, run["stream"]) and since <= run["time"] <= until

        def in_a_moment_with_one(run):
            [own] = [
                m for m in moments if m["stream"] == run["stream"] and m["frame"] <= run["frame"] <= m["last_frame"]
            ]
            return any(
                chosen(r) for r in before if r["stream"] == run["stream"] and own["frame"] <= r["frame"] <= run["frame"]
            )

        assert after == [run for run in before if not in_a_moment_with_one(run)]
        assert archive.page(0, 1000)["evicted"] == (after != before)
        assert counts["frames"] == 300 - len(frames_in(after))
        assert frames_in(all_moments(archive)) == frames_in(after)
        assert {row[0] for row in db.execute("SELECT id FROM thumbnails")} == {
            hit["id"] for hit in all_moments(archive)
        }
        sizes = "SELECT (SELECT total(bytes) FROM blocks) + (SELECT total(length(image)) FROM thumbnails)"
        assert fact(db, "archive_bytes") == db.execute(sizes).fetchone()[0]
