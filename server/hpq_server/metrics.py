"""The daemon's figures for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from hpq_device.capture.reader import DOWN
from hpq_device.daemon.loop import Daemon
from hpq_device.store.status import read_status

BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Metrics(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.registry = daemon, CollectorRegistry()
        self._seconds = Histogram(
            "hpq_request_seconds", "Answered requests.", ["route"], registry=self.registry, buckets=BUCKETS
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def timer(self, route: str) -> Callable[[float], None]:
        return lambda seconds: self._seconds.labels(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        status = read_status(self.daemon.state, self.daemon.activity())
        for name, text, value in (
            ("frames", "Frames stored.", status["frames"]),
            ("dropped_frames", "Live frames that were dropped.", status["dropped"]),
            ("rounds", "Rounds that reached the gate.", status["rounds"]),
        ):
            yield CounterMetricFamily(f"hpq_{name}", text, value)
        for name, text, value in (
            ("healthy", "1 while /healthz answers 200.", not status["problem"]),
            ("generation", "The live generation.", status["generation"]),
            ("scenes", "Scenes seen.", status["scenes"]),
            ("pool_samples", "Samples that wait for a round.", status["pool"]),
            ("training", "1 while a round runs.", bool(status["training"])),
            ("state_bytes", "The state folder's size.", status["bytes"]),
        ):
            yield GaugeMetricFamily(f"hpq_{name}", text, value)
        replay = GaugeMetricFamily("hpq_replay_samples", "Images in the replay buffer.", labels=["stratum"])
        up = GaugeMetricFamily("hpq_stream_up", "0 while no frames come from a camera.", labels=["stream"])
        frames = CounterMetricFamily("hpq_stream_frames", "Frames stored of each stream.", labels=["stream"])
        for stratum, count in status["replay"].items():
            replay.add_metric([stratum], count)
        for stream in status["streams"]:
            up.add_metric([stream["name"]], stream["condition"] not in (*DOWN, "closed"))
            frames.add_metric([stream["name"]], stream["frames"])
        yield from (replay, up, frames)
