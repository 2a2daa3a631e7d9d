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
from .stream import REFUSAL_REASONS, Stream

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
        yield GaugeMetricFamily("semlink_backend_up", "Whether the networks run.", backend.fault is None)
        yield GaugeMetricFamily("semlink_live_streams", "Streams with a place.", self._places.taken(time.monotonic()))
        yield GaugeMetricFamily("semlink_max_streams", "Places.", self._places.count)

        def counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"semlink_{name}", meaning, labels=["stream", *labels])

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"semlink_{name}", meaning, labels=["stream", *labels])

        live = gauge("stream_live", "Whether it has a place.")
        frames, size = counter("frames", "Frames written."), counter("received_bytes", "Bytes that were used.")
        hurried = counter("hurried_frames", "Frames that went without the finishing networks, to keep up.")
        dropped = counter("dropped_frames", "Frames that were not written.", "reason")
        packets = counter("packets", "Packets that did not simply arrive.", "fate")
        refused = counter("refused_packets", "Whole packets among the rejected.", "reason")
        paused = counter("paused_seconds", "Time for which its socket went unread, at its packet limit.")
        round_trip = gauge("round_trip_seconds", "Of a two-way link.")
        limit = gauge("rate_limit_bits_per_second", "Its bitrate, or what its path takes if that is less.")
        width = gauge("coded_width_pixels", "Of a view, as last sent.", "camera")
        height = gauge("coded_height_pixels", "Of a view, as last sent.", "camera")
        for stream in self._streams():
            name, counts = stream.name, stream.counts
            live.add_metric([name], stream.is_live)
            frames.add_metric([name], stream.frames)
            size.add_metric([name], counts.bytes)
            hurried.add_metric([name], stream.receiver.reception.hurried_frames)
            paused.add_metric([name], stream.listener.paused_s)
            if state := stream.link_state:
                round_trip.add_metric([name], state.round_trip_s)
                if math.isfinite(state.limit_bps):
                    limit.add_metric([name], state.limit_bps)
            for camera, own in stream.cameras.copy().items():
                width.add_metric([name, camera], own.coded_size[0])
                height.add_metric([name, camera], own.coded_size[1])
            for reason, count in (stream.dropped | {"lost": counts.lost_frames}).items():
                dropped.add_metric([name, reason], count)
            for fate, count in counts.fates().items():
                packets.add_metric([name, fate], count)
            for reason in REFUSAL_REASONS:
                refused.add_metric([name, reason], stream.refused[reason])
        yield from (live, frames, size, hurried, dropped, packets, refused, paused, round_trip, limit, width, height)
