"""The daemon's figures for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from hpq_device.daemon.view import DaemonView
from hpq_device.records import DOWN
from hpq_device.store.status import read_status

REQUEST_SECONDS_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Metrics(Collector):
    """A registry with the requests' times, the process's figures, and the status as it is when it is scraped."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self.registry = CollectorRegistry()
        self._seconds = Histogram(
            "hpq_request_seconds",
            "Answered requests.",
            ["route"],
            registry=self.registry,
            buckets=REQUEST_SECONDS_BUCKETS,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def note_request(self, route: str, seconds: float) -> None:
        self._seconds.labels(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        status = read_status(self._daemon.models.state, self._daemon.activity())
        yield CounterMetricFamily("hpq_frames", "Frames stored.", status.frames)
        yield CounterMetricFamily("hpq_dropped_frames", "Live frames and unread files that were lost.", status.dropped)
        yield CounterMetricFamily("hpq_rounds", "Rounds that reached the gate.", status.rounds)
        yield GaugeMetricFamily("hpq_healthy", "1 while /healthz answers 200.", status.problem is None)
        yield GaugeMetricFamily("hpq_generation", "The live generation.", status.generation)
        yield GaugeMetricFamily("hpq_scenes", "Scenes seen.", status.scenes)
        yield GaugeMetricFamily("hpq_pool_samples", "Samples that wait for a round.", status.pool)
        yield GaugeMetricFamily(
            "hpq_training", "1 while a round runs or retires generations.", status.training is not None
        )
        yield GaugeMetricFamily("hpq_state_bytes", "The state folder's size.", status.bytes)
        replay = GaugeMetricFamily("hpq_replay_samples", "Images in the replay buffer.", labels=["stratum"])
        for stratum, count in status.replay.items():
            replay.add_metric([stratum], count)
        up = GaugeMetricFamily("hpq_stream_up", "0 while no frames come from a camera.", labels=["stream"])
        frames = CounterMetricFamily("hpq_stream_frames", "Frames stored of each stream.", labels=["stream"])
        for stream in status.streams:
            up.add_metric([stream.name], stream.condition not in (*DOWN, "closed"))
            frames.add_metric([stream.name], stream.frames)
        yield from (replay, up, frames)
