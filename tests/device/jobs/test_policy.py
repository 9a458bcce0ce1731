"""When rounds start. The policy is pure, so days pass in an instant."""

from dataclasses import replace

import pytest

from hpq_device.jobs import policy
from hpq_device.jobs.policy import Backlog, History
from hpq_edge.settings import DaemonSettings

HOUR, DAY = 3600, 86_400
SETTINGS = DaemonSettings()
NEW_SCENE, KNOWN_SCENE = Backlog(200, most_in_unlearned_scene=200), Backlog(200)


def round_starts(backlog, seconds, ending="judged", round_seconds=0, history=History()):  # noqa: B008 (it is frozen)
    """The times at which rounds start while that backlog is always there."""
    now, starts = 0, []
    while now < seconds:
        history = policy.noting(history, backlog, now)
        if policy.due(history, backlog, now, SETTINGS) == "round":
            starts.append(now)
            history = policy.after_round(history, ending, now, now + round_seconds, backlog.is_last_call, SETTINGS)
            now += round_seconds
        now += 10
    return starts


def test_a_new_scene_gets_a_round_at_once_or_with_few_samples_after_a_minute():
    assert round_starts(NEW_SCENE, 5) == [0]
    assert round_starts(Backlog(16, 16), 100) == [70]
    assert round_starts(Backlog(15, 15), HOUR) == []


def test_under_once_a_round_first_gives_the_streams_time_to_end():
    assert round_starts(replace(NEW_SCENE, has_last_call=True), 40) == [20]


def test_a_known_scene_gets_ever_fewer_rounds_and_a_new_one_does_not_wait():
    starts = round_starts(KNOWN_SCENE, 4 * DAY)
    assert 8 < sum(start < DAY for start in starts) < 12
    assert starts[-1] - starts[-2] == pytest.approx(DAY, abs=30)
    assert round_starts(NEW_SCENE, 5, history=History(repeats=20)) == [0]


def test_rounds_keep_to_their_share_of_the_time():
    assert 100 * len(round_starts(NEW_SCENE, DAY, round_seconds=100)) / DAY == pytest.approx(0.25, abs=0.01)


def test_failures_wait_ever_longer_but_a_missing_cluster_or_a_deletion_does_not():
    assert round_starts(NEW_SCENE, 300, "failed") == [0, 30, 90, 210]
    assert round_starts(NEW_SCENE, 30, "delayed") == [0, 10, 20]
    assert round_starts(NEW_SCENE, 30, "withdrawn") == [0, 10, 20]


def test_the_last_call_gives_one_round_even_during_a_rest():
    last_call = replace(Backlog(16), is_last_call=True)
    assert round_starts(last_call, HOUR, history=History(rests_until=DAY)) == [0]
    assert policy.due(History(), last_call, 0, DaemonSettings(train=False)) is None


def work_done(backlog_at, seconds):
    """Each piece of work as its start and its kind. A round takes a minute, and a step of the refresh 5 s."""
    history, now, done = History(), 0, []
    while now < seconds:
        backlog = backlog_at(now, [work for _, work in done])
        history = policy.noting(history, backlog, now)
        work = policy.due(history, backlog, now, SETTINGS)
        end = now + {"round": 60, "long round": 600, "refresh": 5, None: 5}[work]
        if work == "round":
            history = policy.after_round(history, "judged", now, end, backlog.is_last_call, SETTINGS)
        elif work == "long round":
            history = policy.after_long_round(history, now, end, SETTINGS)
        elif work == "refresh":
            history = policy.after_refresh(history, now, end, SETTINGS)
        done += [(now, work)] if work else []
        now = end
    return done


def test_a_head_round_comes_first_and_a_long_one_when_its_time_is_saved_up_and_then_ever_less_often():
    def backlog_at(now, done):
        return replace(Backlog(0) if done else NEW_SCENE, samples_for_backbone=200)

    done = work_done(backlog_at, 5 * DAY)
    assert done[:2] == [(0, "round"), (240 + 1800, "long round")]
    assert [done[n + 1][0] - done[n][0] - 600 for n in (1, 2, -2)] == [HOUR, 2 * HOUR, DAY]
    assert work_done(lambda now, done: Backlog(0, samples_for_backbone=199), DAY) == []


def test_a_new_scene_does_not_wait_after_a_long_round():
    def backlog_at(now, done):
        return NEW_SCENE if done == ["long round"] else Backlog(0, samples_for_backbone=200)

    assert work_done(backlog_at, HOUR) == [(1800, "long round"), (2400, "round")]


def test_a_refresh_follows_its_round_at_once_and_a_long_one_keeps_to_the_share():
    done = work_done(lambda now, done: replace(NEW_SCENE, needs_refresh=bool(done)), DAY)
    assert done[:3] == [(0, "round"), (60, "refresh"), (65, "refresh")]
    assert {work for _, work in done[1:]} == {"refresh"}
    assert 5 * len(done) / DAY == pytest.approx(0.25, abs=0.01)


def test_the_last_call_refreshes_after_its_round_and_not_before():
    def backlog_at(now, done):
        return Backlog(16, is_last_call=True, needs_refresh=len(done) < 2)

    assert work_done(backlog_at, HOUR) == [(0, "round"), (60, "refresh")]
