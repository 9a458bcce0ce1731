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
from hpq_edge.learn.learner import Learner
from hpq_edge.learn.mixed_precision import slow_convolutions_in_float32
from hpq_edge.learn.optimizers import Optimizers
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.learn.views import draw

MIN_BATCH = 4  # running out of memory with a batch this small ends the round
log = logging.getLogger(__name__)


def train(
    learner: Learner, strategies: Sequence[Strategy], steps: float, seconds: float, report: Callable[[float], None]
) -> int:
    """Train until the steps or the seconds are used up, and return the number of steps taken.

    After each step, `report` gets the share of the training that is done.
    """
    head = learner.model.head
    if not (head.objective.has_loss or head.quantizer.has_loss):
        return 0
    optimizers = _new_optimizers(learner, strategies)
    learner.set_training_mode()
    with slow_convolutions_in_float32(learner.model.backbone):
        taken = _take_steps(learner, strategies, optimizers, steps, seconds, report)
    optimizers.zero_grad()
    learner.model.eval()
    return taken


def steps_for(epochs: int, learner: Learner) -> int:
    """Return the number of steps in so many passes over the pool."""
    return epochs * _batches_in_epoch(learner)


def _new_optimizers(learner: Learner, strategies: Sequence[Strategy]) -> Optimizers:
    parameters = learner.parameters()
    backbone = [parameter for name, parameter in parameters.items() if name.startswith("backbone.")]
    head = [parameter for name, parameter in parameters.items() if name.startswith("head.")]
    for strategy in strategies:
        head += strategy.parameters()
    return Optimizers(backbone, head, learner.settings)


def _take_steps(
    learner: Learner,
    strategies: Sequence[Strategy],
    optimizers: Optimizers,
    steps: float,
    seconds: float,
    report: Callable[[float], None],
) -> int:
    if steps <= 0 or seconds <= 0:
        return 0
    batches = _batches(learner)
    compute_gradients = _gradient_step(learner, strategies, optimizers)
    started = time.monotonic()
    taken = 0
    while True:
        done = max(taken / steps, (time.monotonic() - started) / seconds)
        if done >= 1:
            return taken
        if not _fits_in_memory(compute_gradients, next(batches), last_chance=learner.batch_size <= MIN_BATCH):
            learner.batch_size //= 2
            batches = _batches(learner)
            compute_gradients = _gradient_step(learner, strategies, optimizers)
            optimizers.zero_grad()
            gc.collect()  # the failed step's tensors hang in reference cycles
            log.warning("The GPU ran out of memory; going on with batches of %d.", learner.batch_size)
            continue
        optimizers.step(done)
        learner.update_momentum_model()
        for strategy in strategies:
            strategy.after_step()
        taken += 1
        report(done)


def _fits_in_memory(step: Step, samples: Tensor, last_chance: bool) -> bool:
    """Run the step, and return whether it had enough memory.

    This is a function of its own because a failed step's tensors cannot be freed until the `except` is left.
    """
    try:
        step(samples)
    except torch.OutOfMemoryError:
        if last_chance:
            raise
        return False
    return True


def _gradient_step(learner: Learner, strategies: Sequence[Strategy], optimizers: Optimizers) -> Step:
    """Return a function that leaves a batch's gradients in `.grad`: a CUDA graph, if all inputs are on the GPU."""
    step = functools.partial(_compute_gradients, learner, strategies, optimizers)
    return GraphedStep(step) if learner.views.all_on_gpu else step


def _compute_gradients(
    learner: Learner, strategies: Sequence[Strategy], optimizers: Optimizers, samples: Tensor
) -> None:
    optimizers.zero_grad()
    batch = learner.batch(samples)
    for strategy in strategies:
        batch = strategy.mix(batch)
    a, b = learner.embed_both(learner.model, batch)
    loss = learner.loss(batch, a, b)
    for strategy in strategies:
        penalty = strategy.penalty(batch, a, b)
        if penalty is not None:
            loss = loss + penalty
    loss.backward()
    for strategy in strategies:
        strategy.adjust_gradients()


def _batches_in_epoch(learner: Learner) -> int:
    return math.ceil(len(learner.pool) / learner.batch_size)


def _batches(learner: Learner) -> Iterator[Tensor]:
    """Yield the samples of each step, for ever.

    All batches have one size, as a CUDA graph needs. The few samples left over differ from epoch to epoch.
    """
    count = _batches_in_epoch(learner)
    size = len(learner.pool) // count
    while True:
        for samples in draw(learner.pool, count * size).view(count, size):
            yield learner.with_replay(samples)
