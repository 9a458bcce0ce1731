"""When a round is due. These functions are pure: they are given the time, and return a new history."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from hpq_edge.job import MIN_SAMPLES
from hpq_edge.settings import DaemonSettings

QUIET_SCENE_SECONDS = 60.0  # after this, a scene that was never learned gets a round with what little it has
# A busy scene never runs out of new pictures, but each further round on it teaches less. So the wait doubles.
FIRST_REPEAT_SECONDS, MAX_REPEAT_SECONDS = 60.0, 24 * 3600.0
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 30.0, 6 * 3600.0  # after failures, likewise
CLUSTER_RETRY_SECONDS = 10.0

# `judged` reached the gate, `delayed` could not reach its cluster, and `withdrawn` lost its images to a deletion.
Ending = Literal["judged", "failed", "delayed", "withdrawn"]


@dataclass(frozen=True)
class Backlog:
    """What waits for a round. Samples that the gate has refused stay in the pool, but do not count here."""

    samples: int
    most_in_unlearned_scene: int = 0
    is_last_call: bool = False  # the streams have ended, so whatever waits gets one more round at once


@dataclass(frozen=True)
class History:
    """What the policy remembers. Times are on the monotonic clock."""

    rests_until: float = 0
    waiting_since: float = math.inf  # since when there have been enough samples for any round
    repeats: int = 0  # rounds since a new scene last waited
    failures: int = 0  # in a row
    is_delayed: bool = False
    had_last_call: bool = False


def noting(history: History, backlog: Backlog, now: float) -> History:
    """The history once this backlog has been seen."""
    if backlog.samples < MIN_SAMPLES:
        return replace(history, waiting_since=math.inf)
    repeats = 0 if backlog.most_in_unlearned_scene >= MIN_SAMPLES else history.repeats
    return replace(history, waiting_since=min(history.waiting_since, now), repeats=repeats)


def is_round_due(history: History, backlog: Backlog, now: float, settings: DaemonSettings) -> bool:
    if not settings.train or backlog.samples < MIN_SAMPLES:
        return False
    if backlog.is_last_call:
        return not history.had_last_call
    if now < history.rests_until:
        return False
    if history.is_delayed:
        return True
    has_enough = backlog.samples >= min(settings.round_samples, settings.pool_size)
    waited = now - history.waiting_since
    if backlog.most_in_unlearned_scene >= MIN_SAMPLES:
        return has_enough or waited > QUIET_SCENE_SECONDS
    return has_enough and waited > _doubled(FIRST_REPEAT_SECONDS, history.repeats, MAX_REPEAT_SECONDS)


def after_round(
    history: History, ending: Ending, started: float, now: float, was_last_call: bool, settings: DaemonSettings
) -> History:
    rest = (now - started) * (1 / settings.training_share - 1)
    history = replace(history, waiting_since=math.inf, is_delayed=ending == "delayed", had_last_call=was_last_call)
    if ending == "judged":
        return replace(history, rests_until=now + rest, failures=0, repeats=history.repeats + 1)
    if ending == "delayed":
        return replace(history, rests_until=now + CLUSTER_RETRY_SECONDS)
    if ending == "withdrawn":
        return replace(history, had_last_call=False)
    retry = _doubled(FIRST_RETRY_SECONDS, history.failures, MAX_RETRY_SECONDS)
    return replace(history, rests_until=now + max(rest, retry), failures=history.failures + 1)


def _doubled(seconds: float, times: int, most: float) -> float:
    return min(seconds * 2 ** min(times, 30), most)
