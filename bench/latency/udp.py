"""A coder's two ends, each in a process of its own as in use, with real UDP between them on loopback."""

import itertools
import logging
import multiprocessing
import resource
import statistics
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import SemlinkError
from ...runtime import Receiver, receive, transmit
from ...runtime.codec.predicted import sending
from ...runtime.codec.predicted.h264.x264 import X264
from ...runtime.transport.sockets import calling_socket, listening_socket, read_datagram, socket_link
from ...runtime.values.frames import Image, StereoPair
from ...runtime.wire.packets import MAX_PACKET_BYTES
from ..clips import Clip, stacked
from ..peers import VideoDecoder, VideoEncoder
from .coders import Coder, LinkCoder, VideoCoder
from .plan import Camera, Schedule, clip_size, play, quality_of
from .report import Times, UdpRow
from .trace import Timeline, TracedRun, find_sensors, readings, sampled, shares_s

LOOPBACK = "udp://127.0.0.1:0"
_CODING, _DECODING, _REBUILDING = "encode", "decode", "rebuild"
_FIRST_PATIENCE_S, _LEAST_PATIENCE_S, _PATIENCE_FACTOR = 120.0, 1.0, 3
"""A pair is taken for lost after a few times the longest that one has taken. A first one may compile its networks."""
_POLL_S = 0.05
_PIECE = struct.Struct("<IHH")
"""A video frame's number, and which of how many pieces this is. None at all ends the stream."""
_STATUS = Path("/proc/self/status")


@dataclass(frozen=True)
class _Signals:
    address: Any
    newest: Any
    """The number of the last pair that came out."""
    came_out: Any
    stop: Any


@dataclass
class _Log:
    timeline: Timeline = field(default_factory=Timeline)
    times_s: dict[int, float] = field(default_factory=dict)
    """When each pair was due, or when it came out, by its number."""
    cpu_s: dict[int, float] = field(default_factory=dict)
    """The process's own time by then."""
    sizes_bytes: list[int] = field(default_factory=list)
    peak_memory_mb: float = 0.0

    def cpu_ms(self, first: int) -> float:
        times_s = [time_s for number, time_s in self.cpu_s.items() if number >= first - 1]
        return round(1e3 * (times_s[-1] - times_s[0]) / max(1, len(times_s) - 1), 2)

    def closed(self, held: Image) -> "_Log":
        """On Linux, `getrusage` would count the parent's memory too."""
        if _STATUS.is_file():
            peak_bytes = 1024 * int(_STATUS.read_text().partition("VmHWM:")[2].split()[0])
        else:
            peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return replace(self, peak_memory_mb=round((peak_bytes - held.nbytes) / 1e6, 1))


_signals: _Signals


def over_udp(coder: Coder, clip: Clip, schedule: Schedule, rounds: int) -> tuple[UdpRow, TracedRun]:
    """The run is cut into `rounds` stretches, whose medians tell its noise."""
    with tempfile.TemporaryDirectory(prefix="semlink-") as folder:
        clip_file, outputs_file = Path(folder, "clip.npy"), Path(folder, "outputs.npy")
        for file in (clip_file, outputs_file):
            np.save(file, [(pair.left, pair.right)[: clip.views] for pair in clip.pairs])
        with sampled(find_sensors()) as series:
            sender, receiver = _run_ends(coder, clip_file, outputs_file, schedule, clip.fps)
        outputs = np.load(outputs_file)
    first, sides = schedule.warm_up, {"transmitter": sender, "receiver": receiver}
    sizes_bytes = dict(zip(sender.times_s, sender.sizes_bytes, strict=False))
    sent = [number for number, size_bytes in sizes_bytes.items() if number >= first and size_bytes]
    frames = {at: (sender.times_s[at], receiver.times_s[at]) for at in sent if at in receiver.times_s}
    captured = max(sender.times_s, default=0) + 1 - first
    if not frames:
        raise SemlinkError(
            f"Of {captured} pairs, {coder.name} sent {len(sent)} and none came out. Give more --seconds."
        )
    start_s, end_s = sender.times_s[first], max(output_s for _, output_s in frames.values())
    rebuilt = {number % len(outputs): np.vstack(outputs[number % len(outputs)]) for number in frames}
    pair_bytes = statistics.fmean(size_bytes for number, size_bytes in sizes_bytes.items() if number >= first)
    steps_s = [_steps_s(sender.timeline, receiver.timeline, *times_s) for times_s in frames.values()]
    steps = dict.fromkeys(name for own in sorted(steps_s, key=len, reverse=True) for name in own)

    def times(times_s: Sequence[float]) -> Times:
        return Times.of([part.tolist() for part in np.array_split(times_s, rounds)])

    def work_s(log: _Log, name: str) -> list[float]:
        spans = (span for span in log.timeline.spans if span.name == name)
        return [span.end_s - span.start_s for span in spans if span.start_s >= start_s]

    receiving_s = list(map(sum, zip(work_s(receiver, _DECODING), work_s(receiver, _REBUILDING), strict=False)))
    row = UdpRow(
        coder=coder.name,
        size=clip_size(clip),
        fps=schedule.fps,
        quality=quality_of(clip, rebuilt, pair_bytes, untrained=coder.untrained),
        captured=captured,
        skipped=captured - len(sent),
        lost=len(sent) - len(frames),
        pairs_per_s=round(len(frames) / (captured / schedule.fps if schedule.fps else end_s - start_s), 2),
        transmitter_ms=times(work_s(sender, _CODING)),
        receiver_ms=times(receiving_s),
        latency_ms=times([output_s - due_s for due_s, output_s in frames.values()]),
        cpu_ms={side: log.cpu_ms(first) for side, log in sides.items()},
        steps_ms={name: round(1e3 * statistics.fmean(own.get(name, 0) for own in steps_s), 3) for name in steps},
        peak_memory_mb={side: log.peak_memory_mb for side, log in sides.items()},
        sensors=readings(series, start_s, end_s),
    )
    name = f"{coder.name} at {schedule.fps:g} pairs/s" if schedule.fps else f"{coder.name} flat out"
    return row, TracedRun(name, {side: log.timeline for side, log in sides.items()}, frames, series)


def _steps_s(sender: Timeline, receiver: Timeline, due_s: float, output_s: float) -> Mapping[str, float]:
    """What the frame was waiting for at each moment. Work beside the coder, or hidden behind it, holds nothing up."""
    near = sender.during(due_s, output_s)
    coding = next(span for span in near if span.name == _CODING and span.start_s >= due_s)
    sent_s, own = min(coding.end_s, output_s), [span for span in near if span.thread == coding.thread]
    steps_s = defaultdict[str, float](float, {"wait for the coder": coding.start_s - due_s})
    for name, taken_s in (
        *shares_s(own, coding.start_s, sent_s, _CODING),
        *shares_s(receiver.during(sent_s, output_s), sent_s, output_s, "packets and queues"),
    ):
        steps_s[name] += taken_s
    return steps_s


def _run_ends(coder: Coder, clip_file: Path, outputs_file: Path, schedule: Schedule, fps: float) -> tuple[_Log, _Log]:
    context = multiprocessing.get_context("spawn")
    signals = _Signals(context.SimpleQueue(), context.RawValue("q", -1), context.Semaphore(0), context.Event())
    with ProcessPoolExecutor(2, context, _prepare, (signals,)) as processes:
        try:
            receiving = processes.submit(_run_receiver, coder, outputs_file)
            sending = processes.submit(_run_transmitter, coder, clip_file, schedule, fps)
            for finished in wait([receiving, sending], return_when=FIRST_COMPLETED).done:
                finished.result()
            wait([receiving, sending], _FIRST_PATIENCE_S)
        except BrokenProcessPool as error:
            raise SemlinkError(f"A process of {coder.name} was killed. Memory may have run out.") from error
        finally:
            signals.stop.set()
            signals.address.put(None)
        return sending.result(), receiving.result()


def _prepare(signals: _Signals) -> None:
    """Locks can reach a process only as it starts."""
    global _signals
    _signals = signals
    # The parent has opened the same bundle, and given the same warnings.
    logging.getLogger("semlink").setLevel(logging.ERROR)


def _run_transmitter(coder: Coder, clip_file: Path, schedule: Schedule, fps: float) -> _Log:
    log, pairs = _Log(), np.load(clip_file)
    on_their_way, longest_s, numbers = list[int](), 0.0, itertools.count()

    def note_sent(size_bytes: int) -> None:
        number = next(itertools.dropwhile(lambda own: own not in log.times_s, numbers))
        on_their_way.extend([number] if size_bytes else [])
        log.cpu_s[number] = time.process_time()
        log.sizes_bytes.append(size_bytes)
        _signals.came_out.release()

    def wait_for_room(most: int) -> None:
        """A pair that the budget skipped, or that a later one has passed, will never come out."""
        nonlocal longest_s
        start_s = time.perf_counter()
        while not _signals.stop.is_set():
            while on_their_way and on_their_way[0] <= _signals.newest.value:
                longest_s = max(longest_s, time.perf_counter() - log.times_s[on_their_way.pop(0)])
            is_coding = len(log.sizes_bytes) < len(log.times_s)
            patience_s = max(_LEAST_PATIENCE_S, _PATIENCE_FACTOR * longest_s) if longest_s else _FIRST_PATIENCE_S
            if time.perf_counter() > start_s + patience_s:
                on_their_way.clear()
            if len(on_their_way) + is_coding <= most:
                break
            _signals.came_out.acquire(timeout=_POLL_S)
        if log.sizes_bytes[-1:] == [0]:
            time.sleep(1 / fps)

    camera = Camera(lambda: play(pairs, schedule, wait_for_room, log.times_s), fps, None, coder.mono)
    if isinstance(coder, LinkCoder):
        # Flat out, each frame takes the bytes that it would at the clip's own pace.
        as_ratio = replace(coder.rate, ratio=coder.rate.as_ratio(pairs[0].size * fps), bitrate=None)
        with replace(coder, rate=coder.rate if schedule.fps else as_ratio).transmitter(fps) as transmitter:
            for watched in ((transmitter, "code", _CODING), (sending, "shrink", "shrink"), (X264, "code", "x264")):
                log.timeline.watch(*watched)
            for stage, runner in transmitter.networks.runners.items():
                log.timeline.watch(runner, "resident", stage)
            if address := _signals.address.get():
                transmit(transmitter, camera, address, stop=_signals.stop, on_frame=note_sent)
    elif address := _signals.address.get():
        encoder = VideoEncoder(coder.codec, np.vstack(pairs[0]).shape, fps, coder.coarseness)
        log.timeline.watch(encoder, "encode", _CODING)
        _send_video(encoder, camera, address, note_sent)
    return log.closed(pairs)


def _run_receiver(coder: Coder, outputs_file: Path) -> _Log:
    """The latest pairs are left in `outputs_file`, each at its number modulo the file's length."""
    log, outputs = _Log(), np.load(outputs_file, "r+")
    outputs[:] = 0

    def keep(number: int, views: Iterable[Image]) -> None:
        log.times_s[number], log.cpu_s[number] = time.perf_counter(), time.process_time()
        _signals.newest.value = number
        _signals.came_out.release()
        for place, view in zip(outputs[number % len(outputs)], views, strict=False):
            place[:] = view

    if isinstance(coder, VideoCoder):
        _receive_video(coder, keep, log.timeline)
        return log.closed(outputs)
    with Receiver(backend=coder.open()) as receiver:
        log.timeline.watch(receiver.rebuilder, "decode", _DECODING)
        log.timeline.watch(receiver.rebuilder, "finish", _REBUILDING)
        for stage, runner in receiver.networks.runners.items():
            log.timeline.watch(runner, "resident", stage)
        signals: dict[str, Any] = {"stop": _signals.stop, "on_listening": _signals.address.put}
        receive(receiver, LOOPBACK, on_frame=lambda frame: keep(frame.number, (frame.left, frame.right)), **signals)
    return log.closed(outputs)


def _send_video(encoder: VideoEncoder, camera: Iterable[StereoPair], link: str, on_sent: Callable[[int], None]) -> None:
    """Bare datagrams, sent all at once: no real transport would add less delay."""
    (opened, address), room_bytes = calling_socket(link), MAX_PACKET_BYTES - _PIECE.size
    with opened:
        for pair in camera:
            data = b"".join(encoder.encode(stacked(pair)))
            for index, start in enumerate(starts := range(0, len(data), room_bytes)):
                opened.sendto(_PIECE.pack(pair.number, index, len(starts)) + data[start : start + room_bytes], address)
            on_sent(len(data))
            if _signals.stop.is_set():
                break
        opened.sendto(_PIECE.pack(0, 0, 0), address)


def _receive_video(coder: VideoCoder, keep: Callable[[int, Iterable[Image]], None], timeline: Timeline) -> None:
    decoder, pieces = VideoDecoder(coder.codec.decoder, threads=0), list[bytes]()
    timeline.watch(decoder, "frames", _DECODING)
    timeline.watch(decoder, "as_rgb", _REBUILDING)
    with listening_socket(LOOPBACK) as opened:
        _signals.address.put(socket_link(opened))
        while not _signals.stop.is_set():
            if not (arrival := read_datagram(opened, _POLL_S)):
                continue
            number, index, count = _PIECE.unpack_from(arrival[0])
            if not count:
                return
            pieces = [*(pieces if index else ()), arrival[0][_PIECE.size :]]
            if len(pieces) == index + 1 == count:
                for shown, picture in decoder.decode(number, b"".join(pieces)).items():
                    keep(shown, np.split(picture, 1 if coder.mono else 2))
