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
        if policy.is_round_due(history, backlog, now, SETTINGS):
            starts.append(now)
            history = policy.after_round(history, ending, now, now + round_seconds, backlog.is_last_call, SETTINGS)
            now += round_seconds
        now += 10
    return starts


def test_a_new_scene_gets_a_round_at_once_or_with_few_samples_after_a_minute():
    assert round_starts(NEW_SCENE, 5) == [0]
    assert round_starts(Backlog(16, 16), 100) == [70]
    assert round_starts(Backlog(15, 15), HOUR) == []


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
    assert not policy.is_round_due(History(), last_call, 0, DaemonSettings(train=False))
