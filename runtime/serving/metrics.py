"""A server's figures, for Prometheus."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from ...engines.targets import MAX_BATCH_PAIRS
from .batching import BatchingBackend
from .limits import Places
from .stream import Stream

Counter = CounterMetricFamily
Gauge = GaugeMetricFamily
_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)


class Metrics(Collector):
    def __init__(self, streams: Callable[[], Sequence[Stream]], backend: BatchingBackend, places: Places) -> None:
        self._streams, self._backend, self._places = streams, backend, places
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        histogram = partial(Histogram, namespace="semlink", registry=self.registry, buckets=_SECONDS)
        self._pairs = histogram("batch_pairs", "Frames in a batch.", buckets=range(1, MAX_BATCH_PAIRS + 1))
        self._waits = histogram("batch_wait_seconds", "A frame's wait for its batch to start.")
        self._runs = histogram("batch_run_seconds", "A batch's time in the networks.")
        self._frames = histogram("frame_seconds", "From a frame's last packet to its output.", ["stream"])
        self._latencies = histogram("latency_seconds", "From capture to output, on two-way links.", ["stream"])

    def saw_batch(self, waits_s: list[float], run_s: float) -> None:
        self._pairs.observe(len(waits_s))
        self._runs.observe(run_s)
        for wait_s in waits_s:
            self._waits.observe(wait_s)

    def saw_frame(self, name: str, frame_s: float, latency_s: float | None) -> None:
        self._frames.labels(name).observe(frame_s)
        if latency_s is not None:
            self._latencies.labels(name).observe(max(0, latency_s))

    def forget(self, names: Iterable[str]) -> None:
        for name, histogram in itertools.product(names, (self._frames, self._latencies)):
            with suppress(KeyError):
                histogram.remove(name)

    def collect(self) -> Iterator[Metric]:
        backend = self._backend
        about = {"backend": backend.name, "precision": backend.precision, "weights": backend.bundle.manifest.weights_id}
        yield InfoMetricFamily("semlink", "What rebuilds the frames.", about)
        yield Gauge("semlink_backend_up", "Whether the networks run.", backend.fault is None)
        yield Gauge("semlink_live_streams", "Streams with a place.", self._places.taken(time.monotonic()))
        yield Gauge("semlink_max_streams", "Places.", self._places.count)
        families: dict[str, Counter | Gauge] = {}
        for stream in self._streams():
            for kind, name, meaning, value, labels in _figures(stream):
                family = families.setdefault(name, kind(f"semlink_{name}", meaning, labels=["stream", *labels]))
                family.add_metric([stream.name, *labels.values()], value)
        yield from families.values()


def _figures(stream: Stream) -> Iterator[tuple[type[Counter | Gauge], str, str, float, dict[str, str]]]:
    """Each with its kind, name, help text, value and labels."""
    counts, hurried = stream.counts, stream.receiver.reception.hurried_frames
    yield Gauge, "stream_live", "Whether it has a place.", stream.is_live, {}
    yield Counter, "frames", "Frames written.", stream.frames, {}
    yield Counter, "received_bytes", "Bytes that were used.", counts.bytes, {}
    yield Counter, "hurried_frames", "Frames that went without the finishing networks, to keep up.", hurried, {}
    for reason, count in (stream.dropped | {"lost": counts.lost_frames}).items():
        yield Counter, "dropped_frames", "Frames that were not written.", count, {"reason": reason}
    for fate, count in counts.fates().items():
        yield Counter, "packets", "Packets that did not simply arrive.", count, {"fate": fate}
    for reason, count in stream.refused.items():
        yield Counter, "refused_packets", "Whole packets among the rejected.", count, {"reason": reason}
    paused_s = stream.listener.paused_s
    yield Counter, "paused_seconds", "Time for which its socket went unread, at its packet limit.", paused_s, {}
    if state := stream.link_state:
        yield Gauge, "round_trip_seconds", "Of a two-way link.", state.round_trip_s, {}
        if math.isfinite(bps := state.limit_bps):
            yield Gauge, "rate_limit_bits_per_second", "Its bitrate, or what its path takes if that is less.", bps, {}
    for camera, own in stream.cameras.copy().items():
        for side, size_px in zip(("width", "height"), own.coded_size, strict=True):
            yield Gauge, f"coded_{side}_pixels", "Of a view, as last sent.", size_px, {"camera": camera}
