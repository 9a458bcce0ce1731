"""The refresh's steps, among deletions, evictions and searches."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpq_device.records import Selection
from hpq_device.search.queries import Query
from hpq_device.store import budget, deletion, entries, facts, generations, refresh, refresh_progress, thumbnails
from hpq_device.store.deletion import DeletionProgress
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact
from tests.device.store.archives import (
    ANY_QUERY,
    descriptor_of,
    everything_small,
    filled_archive,
    frame_by_frame,
    frames_in,
)


def go_live(stored, number):
    stored.db.execute("INSERT INTO generations (number, time, origin, reason) VALUES (?, 0, '', '')", (number,))
    generations.update_live(stored.db)
    stored.db.commit()


def vector_of(moment):
    return np.random.default_rng(moment).normal(size=128)


def entry_of(moment, generation):
    return Entry(generation, bytes(4), descriptor_of(vector_of(moment)))


def all_hits(stored, **selected):
    def queries_for(numbers):
        return [ANY_QUERY._replace(generation=number) for number in numbers]

    return stored.search.search(queries_for, 10_000, Selection(**selected))


@given(seed=st.integers(0, 999), trouble=st.sampled_from(["none", "deletion", "eviction", "another generation"]))
def test_every_pictured_moment_is_refreshed_newest_first_and_nothing_else_changes(seed, trouble):
    rng = np.random.default_rng(seed)
    with (
        everything_small(),
        mock.patch.object(refresh, "STEP_PICTURES", 5),
        filled_archive(seed, 160, drift=0.3) as stored,
    ):
        db, issued = stored.db, frame_by_frame(stored.page().codes)
        go_live(stored, 0)
        assert not refresh_progress.is_owed(db)
        thumbnails.remove(db, [moment for moment in thumbnails.all_ids(db) if rng.random() < 0.3])
        go_live(stored, 1)

        refreshed = []
        while refresh_progress.is_owed(db):
            step = refresh.next_step(db)
            if not refreshed:  # between a step's reading and its writing
                if trouble == "deletion":
                    deletion.step(db, Selection(since=5.55, until=7.05), DeletionProgress())
                elif trouble == "eviction":
                    budget.evict(db, facts.count(db, Fact.CODE_BYTES))
                elif trouble == "another generation":
                    go_live(stored, 2)
            refresh.store(db, step, {moment: entry_of(moment, step.generation) for moment in step.moments})
            db.commit()
            refreshed += [(-step.generation, moment) for moment in step.moments]
            assert frames_in(all_hits(stored)) == frames_in(stored.page().codes)
            assert {hit.id for hit in all_hits(stored, since=2, until=4)} == {
                hit.id for hit in all_hits(stored) if hit.last_time >= 2 and hit.time < 5
            }

        assert refreshed == sorted(set(refreshed), reverse=True)
        assert frame_by_frame(stored.page().codes).items() <= issued.items()
        live, pictured = generations.live(db), set(thumbnails.all_ids(db))
        for hit in all_hits(stored):
            found = stored.hits(Query(live, np.zeros((8, 8)), vector_of(hit.id)), k=1)
            is_refreshed = [(each.id, each.match) for each in found] == [(hit.id, True)]
            assert is_refreshed == (hit.id in pictured or (-live, hit.id) in refreshed)
        sizes = db.execute("SELECT (SELECT total(bytes) FROM blocks) + (SELECT total(bytes) FROM entries)").fetchone()
        assert facts.count(db, Fact.CODE_BYTES) == sizes[0]

        deletion.step(db, Selection(), DeletionProgress())
        assert entries.ids(db) == []
