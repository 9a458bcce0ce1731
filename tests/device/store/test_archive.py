"""The archive against a plain list of everything that was put in, and its budget."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpq_device.store import archive, budget, facts, thumbnails, writer
from hpq_device.store.facts import Fact
from hpq_edge.retrieval import unit
from testbed.faults import counted_bytes
from tests.device.store.archives import MANIFEST, empty_archive, filled_archive, frame_by_frame


@settings(max_examples=15)
@given(seed=st.integers(0, 99), frames=st.integers(1, 300), limit=st.integers(1, 50))
def test_paging_gives_back_every_frame_in_order(seed, frames, limit):
    with mock.patch.object(writer, "MAX_RUNS", 16), filled_archive(seed, frames) as stored:
        runs, after = [], 0
        while (page := stored.page(after, limit)).codes:
            assert [run.id for run in page.codes] == list(range(after + 1, page.next + 1))
            runs += page.codes
            after = page.next
        written = {(name, number): frame for name in "ab" for number, frame in enumerate(stored.written[name])}
        assert frame_by_frame(runs) == written
        latest = {run.stream: run.code for run in archive.latest_runs(stored.db, lambda number: MANIFEST)}
        assert latest == {name: frames[-1][1] for name, frames in stored.written.items() if frames}


@given(st.lists(st.sampled_from([0.033, 0.034, 0.04, 0.067, 0.1, 7]), min_size=1, max_size=200))
def test_a_still_pictures_frames_keep_their_times_through_gaps_and_changes_of_rate(steps):
    with empty_archive() as stored:
        times = np.cumsum(steps).tolist()
        for time in times:
            stored.add("a", time, [0] * 8, unit(np.ones(4)))
        stored.commit()
        assert [time for time, _ in frame_by_frame(stored.page().codes).values()] == pytest.approx(times, abs=0.042)


def test_a_restless_video_takes_under_eight_bytes_a_frame_beside_its_moments_entries():
    with filled_archive(0, 3000, change=1, drift=0.2) as stored:
        assert facts.count(stored.db, Fact.CODE_BYTES) < 8 * 3000 + 59 * len(stored.hits())


def stream_within(stored, frames, budget_bytes):
    """A moment for each frame, with an eviction after every ten."""
    rng = np.random.default_rng(0)
    for number in range(frames):
        stored.add("a", number, rng.integers(8, size=8).tolist(), unit(rng.normal(size=64)))
        if number % 10 == 9:
            stored.commit()
            budget.evict(stored.db, budget_bytes)
            assert budget.used_bytes(stored.db) <= budget_bytes
    stored.commit()
    return np.array([thumbnails.get(stored.db, moment) is not None for moment in range(1, frames + 1)])


def test_the_recent_past_keeps_every_picture_and_the_older_past_ever_fewer():
    with empty_archive() as stored:
        has_picture = stream_within(stored, 2000, 287_000)
        assert not stored.page().evicted
    assert has_picture[-70:].all()
    assert 0.2 < has_picture[-280:-120].mean() < 0.3
    assert 0 < has_picture[:500].mean() < 0.03


def test_new_pictures_stay_once_codes_have_filled_the_budget():
    with mock.patch.object(writer, "MAX_RUNS", 64), empty_archive() as stored:
        has_picture = stream_within(stored, 5000, 80_000)
        page = stored.page()
        assert budget.used_bytes(stored.db) == counted_bytes(stored.db)
        facts.put(stored.db, Fact.BUDGET_BYTES, 80_000)
        outlook = budget.outlook(stored.db, ["a"])
    assert page.evicted
    assert has_picture[-8:].all()
    assert not has_picture[: page.codes[0].id - 1].any()
    # There is a frame a second, so the outlook can be held against what was really kept.
    assert outlook.code_days * 86_400 == pytest.approx(len(page.codes), rel=0.1)
    assert outlook.picture_days * 86_400 == pytest.approx(has_picture[::-1].argmin(), rel=0.3)
