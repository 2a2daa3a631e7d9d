"""What batching gains: many receivers flat out on one backend, with no sockets and no files."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from ...common.progress import tracked
from ...engines.backend import Backend
from ...runtime.receiver import Receiver
from ...runtime.serving.batching import BatchingBackend
from ...runtime.serving.settings import ServerOptions
from .cameras import Camera


@dataclass(frozen=True)
class BatchingRow:
    """Medians over the rounds."""

    batch: int
    pairs_per_s: float
    slowest_pairs_per_s: float
    fastest_pairs_per_s: float
    mean_batch: float
    cpu_ms: float
    """This process's, for each pair."""


def compare_batches(
    cameras: Sequence[Camera], backend: Backend, choices: Sequence[ServerOptions], rounds: int, round_s: float
) -> list[BatchingRow]:
    """The choices take turns, so that a change in the machine's load falls on all of them."""
    results: list[list[tuple[float, float, float]]] = [[] for _ in choices]
    for _ in tracked("Rounds", range(rounds)):
        for options, own in zip(choices, results, strict=True):
            own.append(_round(cameras, backend, options, round_s))
    rows = []
    for options, own in zip(choices, results, strict=True):
        rates, sizes, costs_ms = zip(*own, strict=True)
        figures = statistics.median(rates), min(rates), max(rates), *map(statistics.median, (sizes, costs_ms))
        rows.append(BatchingRow(options.batch, *(round(figure, 2) for figure in figures)))
    return rows


def _round(
    cameras: Sequence[Camera], backend: Backend, options: ServerOptions, round_s: float
) -> tuple[float, float, float]:
    with ExitStack() as stack:
        shared = stack.enter_context(
            BatchingBackend(backend, options.batch, options.max_delay_ms / 1e3, options.workers)
        )
        shared.live_streams = lambda: len(cameras)
        pool = stack.enter_context(ThreadPoolExecutor(len(cameras)))
        streams = [(Receiver(backend=shared), camera.frames(1)) for camera in cameras]

        def play(place: int, until_s: float) -> None:
            receiver, frames = streams[place]
            for packets in frames:
                for packet in packets:
                    receiver.push(packet)
                if time.perf_counter() >= until_s:
                    return

        def play_all(until_s: float) -> None:
            list(pool.map(lambda place: play(place, until_s), range(len(streams))))

        play_all(0)  # One frame each, to warm up.
        sizes: list[int] = []
        shared.on_batch = lambda waits_s, run_s: sizes.append(len(waits_s))
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        play_all(start_s + round_s)
        wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    return sum(sizes) / wall_s, statistics.fmean(sizes), 1e3 * cpu_s / sum(sizes)
