"""The one training loop. Nothing in a step waits for the GPU."""

import functools
import gc
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from hpq_edge.learn.cuda_graph import GraphedStep, Step
from hpq_edge.learn.lesson import Lesson
from hpq_edge.learn.optimizers import Optimizers
from hpq_edge.learn.quick_layers import quick_layers
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import draw

MIN_BATCH = 4
log = logging.getLogger(__name__)


def train(
    lesson: Lesson, strategies: Sequence[Strategy], steps: float, seconds: float, report: Callable[[float], None]
) -> int:
    """Trains until the steps or the seconds are used up, and returns the steps taken."""
    head = lesson.model.head
    if not (head.objective.has_loss or head.quantizer.has_loss):
        return 0
    parameters = lesson.parameters()
    optimizers = Optimizers(
        [p for name, p in parameters.items() if name.startswith("backbone.")],
        [p for name, p in parameters.items() if name.startswith("head.")]
        + [p for strategy in strategies for p in strategy.parameters()],
        lesson.settings,
    )
    lesson.set_training_mode()
    with quick_layers(lesson.model.backbone):
        taken = _run(lesson, strategies, optimizers, steps, seconds, report)
    optimizers.zero_grad()
    lesson.model.eval()
    return taken


def _run(
    lesson: Lesson,
    strategies: Sequence[Strategy],
    optimizers: Optimizers,
    steps: float,
    seconds: float,
    report: Callable[[float], None],
) -> int:
    backward = functools.partial(_backward, lesson, strategies, optimizers)
    batches, step, started, taken = _batches(lesson), _fastest(backward, lesson), time.monotonic(), 0
    while min(steps, seconds) > 0 and (done := max(taken / steps, (time.monotonic() - started) / seconds)) < 1:
        if not _fits(step, next(batches), last_chance=lesson.batch_size <= MIN_BATCH):
            lesson.batch_size //= 2
            batches, step = _batches(lesson), _fastest(backward, lesson)
            optimizers.zero_grad()
            gc.collect()  # the failed step's tensors hang in reference cycles
            log.warning("The GPU ran out of memory; going on with batches of %d.", lesson.batch_size)
            continue
        optimizers.step(done)
        lesson.update_average()
        for strategy in strategies:
            strategy.after_step()
        taken += 1
        report(done)
    return taken


def steps_for(epochs: int, lesson: Lesson) -> int:
    return epochs * _batches_in_epoch(lesson)


def _fits(step: Step, samples: Tensor, last_chance: bool) -> bool:
    try:
        step(samples)
    except torch.OutOfMemoryError:
        if last_chance:
            raise
        return False
    return True


def _fastest(backward: Step, lesson: Lesson) -> Step:
    return GraphedStep(backward) if lesson.views.all_on_gpu else backward


def _backward(lesson: Lesson, strategies: Sequence[Strategy], optimizers: Optimizers, samples: Tensor) -> None:
    optimizers.zero_grad()
    batch = lesson.batch(samples)
    for strategy in strategies:
        batch = strategy.mix(batch)
    a, b = lesson.embed_both(lesson.model, batch)
    loss = lesson.loss(batch, a, b)
    for strategy in strategies:
        if (penalty := strategy.penalty(batch, a, b)) is not None:
            loss = loss + penalty
    loss.backward()
    for strategy in strategies:
        strategy.adjust_gradients()


def _batches_in_epoch(lesson: Lesson) -> int:
    return math.ceil(len(lesson.pool) / lesson.batch_size)


def _batches(lesson: Lesson) -> Iterator[Tensor]:
    """All of one size, so there is never a last batch of one. The few samples left over differ each epoch."""
    count = _batches_in_epoch(lesson)
    while True:
        for fresh in draw(lesson.pool, len(lesson.pool) // count * count).view(count, -1):
            yield lesson.with_replay(fresh)
