"""A coder's two ends in two processes, with real UDP between them on loopback."""

import multiprocessing
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from ....common.errors import SemlinkError
from ...clips import Clip
from ..camera import Schedule
from ..coders import Coder
from ..plan import clip_size
from ..results.report import Times, UdpRow
from ..results.trace import TracedRun
from ..scoring import quality_of
from ..sensors import find_sensors, readings, sampled
from .udp_processes import CODING, REBUILDING, EndLog, Signals, prepare, run_receiver, run_transmitter

_GRACE_S = 120.0
"""For a receiver to finish its backlog, should the packets that end the stream be lost."""


def over_udp(coder: Coder, clip: Clip, schedule: Schedule, rounds: int) -> tuple[UdpRow, TracedRun]:
    """The run is cut into `rounds` stretches, whose medians tell its noise."""
    with tempfile.TemporaryDirectory(prefix="semlink-") as folder:
        clip_file, outputs_file = Path(folder, "clip.npy"), Path(folder, "outputs.npy")
        for file in (clip_file, outputs_file):
            np.save(file, [(pair.left, pair.right) for pair in clip.pairs])
        with sampled(find_sensors()) as series:
            sender, receiver = _run_ends(coder, clip_file, outputs_file, schedule, clip.fps)
        outputs = np.load(outputs_file)
    captures = sender.captures[schedule.warm_up :]
    frames = {
        number: (capture.due_s, receiver.outputs_s[number])
        for number, capture in enumerate(captures, schedule.warm_up)
        if number in receiver.outputs_s
    }
    if not frames:
        raise SemlinkError(
            f"No frame of {coder.name} crossed loopback UDP. Check the firewall, or give more --seconds."
        )
    start_s, end_s = captures[0].due_s, max(output_s for _, output_s in frames.values())
    latest = {number % len(outputs): number for number in frames}
    rebuilt = {sender.captures[number].tick % len(outputs): np.vstack(outputs[at]) for at, number in latest.items()}
    captured = captures[-1].tick + 1 - schedule.warm_up
    pair_bytes = statistics.fmean(sender.sizes_bytes[schedule.warm_up :])

    def times(times_s: Sequence[float]) -> Times:
        return Times.of([part.tolist() for part in np.array_split(times_s, rounds)])

    def work_s(log: EndLog, name: str) -> list[float]:
        return [span.end_s - span.start_s for span in log.timeline.named(name)[-len(frames) :]]

    row = UdpRow(
        coder=coder.name,
        size=clip_size(clip),
        fps=schedule.fps,
        quality=quality_of(clip, rebuilt, pair_bytes, untrained=coder.untrained),
        captured=captured,
        skipped=captured - len(captures),
        lost=len(captures) - len(frames),
        pairs_per_s=round(len(frames) / (captured / schedule.fps if schedule.fps else end_s - start_s), 2),
        transmitter_ms=times(work_s(sender, CODING)),
        receiver_ms=times(work_s(receiver, REBUILDING)),
        latency_ms=times([output_s - due_s for due_s, output_s in frames.values()]),
        peak_memory_mb={"transmitter": sender.peak_memory_mb, "receiver": receiver.peak_memory_mb},
        sensors=readings(series, start_s, end_s),
    )
    name = f"{coder.name} at {schedule.fps:g} pairs/s" if schedule.fps else f"{coder.name} flat out"
    return row, TracedRun(name, {"transmitter": sender.timeline, "receiver": receiver.timeline}, frames, series)


def _run_ends(
    coder: Coder, clip_file: Path, outputs_file: Path, schedule: Schedule, fps: float
) -> tuple[EndLog, EndLog]:
    context = multiprocessing.get_context("spawn")
    signals = Signals(context.SimpleQueue(), context.Semaphore(schedule.in_flight), context.Event())
    with (
        ProcessPoolExecutor(1, context, prepare, (signals,)) as receiving_process,
        ProcessPoolExecutor(1, context, prepare, (signals,)) as sending_process,
    ):
        try:
            receiving = receiving_process.submit(run_receiver, coder, outputs_file)
            sending = sending_process.submit(run_transmitter, coder, clip_file, schedule, fps)
            for finished in wait([receiving, sending], return_when=FIRST_COMPLETED).done:
                finished.result()
            wait([receiving, sending], _GRACE_S)
        except BrokenProcessPool as error:
            raise SemlinkError(f"A process of {coder.name} was killed. Memory may have run out.") from error
        finally:
            signals.stop.set()
            signals.address.put(None)
        return sending.result(), receiving.result()
