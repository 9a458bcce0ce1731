"""Which background work is due. These functions are pure: they are given the time, and return a new history.

Work is paid for with rest, so that it keeps to `training_share` of the time. Short work rests afterwards. A long
backbone round is paid for in advance, so that a new scene does not have to wait out its rest.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from hpq_edge.job import MIN_SAMPLES
from hpq_edge.settings import DaemonSettings

QUIET_SCENE_SECONDS = 60.0  # after this, a scene that was never learned gets a round with what little it has
# A busy scene never runs out of new pictures, but each further round on it teaches less. So the wait doubles.
FIRST_REPEAT_SECONDS, MAX_REPEAT_SECONDS = 60.0, 24 * 3600.0
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 30.0, 6 * 3600.0  # after failures, likewise
FIRST_LONG_REPEAT_SECONDS = 3600.0  # between long rounds, likewise
LAST_CALL_WAIT_SECONDS = 20.0  # most files are read by then, and one round on all of them does the work of two
CLUSTER_RETRY_SECONDS = 10.0
LONG_ROUND_SECONDS = 600.0
REFRESH_ADVANCE_SECONDS = 120.0  # of work that a refresh may do before it rests, so a small archive is done at once

# A `long round` is the backbone round that a daemon adds by itself where its rounds train only the head.
Work = Literal["round", "long round", "refresh"]
# `judged` reached the gate, `delayed` could not reach its cluster, and `withdrawn` lost its images to a deletion.
Ending = Literal["judged", "failed", "delayed", "withdrawn"]


@dataclass(frozen=True)
class Backlog:
    """What waits for work. Samples that the gate has refused stay in the pool, but do not count here."""

    samples: int
    most_in_unlearned_scene: int = 0
    has_last_call: bool = False  # the daemon will exit when its streams have ended, as under `--once`
    is_last_call: bool = False  # they have, so whatever waits gets one more round at once
    needs_refresh: bool = False
    samples_for_backbone: int = 0  # that have come since the backbone last trained; 0 if it cannot train now


@dataclass(frozen=True)
class History:
    """What the policy remembers. Times are on the monotonic clock."""

    rests_until: float = 0  # in the past, it shows how much rest has been saved up
    waiting_since: float = math.inf  # since when there have been enough samples for any round
    repeats: int = 0  # rounds since a new scene last waited
    failures: int = 0  # in a row
    is_delayed: bool = False
    had_last_call: bool = False
    long_rounds: int = 0
    next_long_round: float = 0  # at the earliest


def noting(history: History, backlog: Backlog, now: float) -> History:
    """The history once this backlog has been seen."""
    if backlog.samples < MIN_SAMPLES:
        return replace(history, waiting_since=math.inf)
    repeats = 0 if backlog.most_in_unlearned_scene >= MIN_SAMPLES else history.repeats
    return replace(history, waiting_since=min(history.waiting_since, now), repeats=repeats)


def due(history: History, backlog: Backlog, now: float, settings: DaemonSettings) -> Work | None:
    """A refresh ends before the next round starts, or the old part of a large archive would never have its turn."""
    if backlog.is_last_call:
        if settings.train and backlog.samples >= MIN_SAMPLES and not history.had_last_call:
            return "round"
        return "refresh" if backlog.needs_refresh else None
    if backlog.needs_refresh:
        return "refresh" if now >= history.rests_until - _rest_for(REFRESH_ADVANCE_SECONDS, settings) else None
    if not settings.train or now < history.rests_until:
        return None
    if _is_round_wanted(history, backlog, now, settings):
        return "round"
    is_paid_for = now >= history.rests_until + _rest_for(LONG_ROUND_SECONDS, settings)
    if is_paid_for and now >= history.next_long_round and backlog.samples_for_backbone >= settings.round_samples:
        return "long round"
    return None


def after_refresh(history: History, started: float, now: float, settings: DaemonSettings) -> History:
    return replace(history, rests_until=_end_of_rest(history, started, now, settings))


def after_round(
    history: History, ending: Ending, started: float, now: float, was_last_call: bool, settings: DaemonSettings
) -> History:
    rests_until = _end_of_rest(history, started, now, settings)
    history = replace(history, waiting_since=math.inf, is_delayed=ending == "delayed", had_last_call=was_last_call)
    if ending == "judged":
        return replace(history, rests_until=rests_until, failures=0, repeats=history.repeats + 1)
    if ending == "delayed":
        return replace(history, rests_until=now + CLUSTER_RETRY_SECONDS)
    if ending == "withdrawn":
        return replace(history, had_last_call=False)
    retry = _doubled(FIRST_RETRY_SECONDS, history.failures, MAX_RETRY_SECONDS)
    return replace(history, rests_until=max(rests_until, now + retry), failures=history.failures + 1)


def after_long_round(history: History, started: float, now: float, settings: DaemonSettings) -> History:
    """However it ended, so that one which fails for memory does not hold up the head's rounds."""
    return replace(
        history,
        rests_until=_end_of_rest(history, started, now, settings),
        long_rounds=history.long_rounds + 1,
        next_long_round=now + _doubled(FIRST_LONG_REPEAT_SECONDS, history.long_rounds, MAX_REPEAT_SECONDS),
    )


def _is_round_wanted(history: History, backlog: Backlog, now: float, settings: DaemonSettings) -> bool:
    if backlog.samples < MIN_SAMPLES:
        return False
    if history.is_delayed:
        return True
    has_enough = backlog.samples >= min(settings.round_samples, settings.pool_size)
    waited = now - history.waiting_since
    if backlog.has_last_call and waited < LAST_CALL_WAIT_SECONDS:
        return False
    if backlog.most_in_unlearned_scene >= MIN_SAMPLES:
        return has_enough or waited > QUIET_SCENE_SECONDS
    return has_enough and waited > _doubled(FIRST_REPEAT_SECONDS, history.repeats, MAX_REPEAT_SECONDS)


def _end_of_rest(history: History, started: float, now: float, settings: DaemonSettings) -> float:
    """Work spends the rest that was saved up before it, which is never more than a long round needs."""
    paid_from = max(history.rests_until, started - _rest_for(LONG_ROUND_SECONDS, settings))
    return paid_from + (now - started) / settings.training_share


def _rest_for(seconds: float, settings: DaemonSettings) -> float:
    return seconds * (1 / settings.training_share - 1)


def _doubled(seconds: float, times: int, most: float) -> float:
    return min(seconds * 2 ** min(times, 30), most)
