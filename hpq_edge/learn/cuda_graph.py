"""Replays a training step as one CUDA graph. Launching its thousand small kernels one by one starves the GPU."""

import functools
import logging
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], None]
WARM_UP_STEPS = 3  # run as usual before the recording, so that cuDNN has chosen its kernels
log = logging.getLogger(__name__)


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Return the stream that warms up and records. All steps share one, since each stream keeps memory of its own."""
    return torch.cuda.Stream()


class GraphedStep:
    """Wraps a step: runs it a few times, records it as a CUDA graph, and from then on replays that.

    The step must take tensors of one shape, and leave its results in `.grad`. If it cannot be recorded, it goes on
    running as usual.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0
        self.stream = _side_stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, samples: Tensor) -> None:
        if self.calls == WARM_UP_STEPS:
            self._record(samples)
        self.calls += 1
        if self.graph:
            self.samples.copy_(samples)
            self.graph.replay()
            return
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(samples)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _record(self, samples: Tensor) -> None:
        self.samples = samples.clone()  # the graph always reads its input from this tensor
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.step(self.samples)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            log.warning("This model cannot run as a CUDA graph, so it trains more slowly (%s).", str(error)[:200])
        else:
            self.graph = graph
