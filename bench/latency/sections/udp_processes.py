"""The two ends of a run over UDP. Each runs in a process of its own, as it would in use."""

import logging
import resource
import struct
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Event, Semaphore
from pathlib import Path
from typing import Any

import numpy as np

from ....runtime.pipeline.receive import receive
from ....runtime.pipeline.transmit import transmit
from ....runtime.receiver import Receiver
from ....runtime.stream.networks import Endpoint
from ....runtime.transport.sockets import calling_socket, listening_socket, read_datagram, socket_link
from ....runtime.values.frames import Image, StereoPair
from ....runtime.wire.packets import MAX_PACKET_BYTES
from ...peers import VideoDecoder, VideoEncoder
from ..camera import Camera, Capture, Schedule, play
from ..coders import Coder, LinkCoder, VideoCoder
from ..results.trace import Timeline

LOOPBACK = "udp://127.0.0.1:0"
CODING, REBUILDING = "encode", "rebuild"
_LOST_AFTER_S = 60.0
_POLL_S = 0.05
_PIECE = struct.Struct("<IHH")
"""A video frame's number, and which of how many pieces this is. None at all ends the stream."""
_STATUS = Path("/proc/self/status")


@dataclass(frozen=True)
class Signals:
    address: "SimpleQueue[str | None]"
    room: Semaphore
    stop: Event


@dataclass
class EndLog:
    timeline: Timeline = field(default_factory=Timeline)
    peak_memory_mb: float = 0.0
    captures: list[Capture] = field(default_factory=list)
    sizes_bytes: list[int] = field(default_factory=list)
    outputs_s: dict[int, float] = field(default_factory=dict)
    """By the frame's number in the stream."""


_signals: Signals


def prepare(signals: Signals) -> None:
    """Locks can reach a process only as it starts."""
    global _signals
    _signals = signals
    # The parent has opened the same bundle, and given the same warnings.
    logging.getLogger("semlink").setLevel(logging.ERROR)


def run_transmitter(coder: Coder, clip_file: Path, schedule: Schedule, clip_fps: float) -> EndLog:
    log, pairs = EndLog(), np.load(clip_file)

    def wait_for_room() -> None:
        end_s = time.perf_counter() + _LOST_AFTER_S
        while not (_signals.room.acquire(timeout=_POLL_S) or _signals.stop.is_set() or time.perf_counter() > end_s):
            pass

    camera = Camera(lambda: play(pairs, schedule, wait_for_room, log.captures), clip_fps, None)
    if isinstance(coder, LinkCoder):
        # Flat out, each frame takes the bytes that it would at the clip's own pace.
        as_ratio = replace(coder.rate, ratio=coder.rate.as_ratio(pairs[0].size * clip_fps), bitrate=None)
        with (coder.rate if schedule.fps else as_ratio).transmitter(
            coder.open(), schedule.fps or clip_fps
        ) as transmitter:
            log.timeline.watch(transmitter, "encode", CODING)
            _watch_stages(log.timeline, transmitter)
            if address := _signals.address.get():
                stop: Any = _signals.stop
                transmit(transmitter, camera, address, stop=stop, on_frame=log.sizes_bytes.append)
    elif address := _signals.address.get():
        encoder = VideoEncoder(coder.codec, (2 * pairs.shape[2], pairs.shape[3]), clip_fps, coder.coarseness)
        _send_video(encoder, camera, address, log)
    log.peak_memory_mb = _peak_memory_mb(pairs)
    return log


def run_receiver(coder: Coder, outputs_file: Path) -> EndLog:
    """The latest pairs are left in `outputs_file`, each at its number modulo the file's length."""
    log, outputs = EndLog(), np.load(outputs_file, "r+")
    outputs[:] = 0

    def keep(number: int, views: Iterable[Image]) -> None:
        log.outputs_s[number] = time.perf_counter()
        _signals.room.release()
        for place, view in zip(outputs[number % len(outputs)], views, strict=True):
            place[:] = view

    if isinstance(coder, LinkCoder):
        with Receiver(backend=coder.open()) as receiver:
            log.timeline.watch(receiver.rebuilder, "finish", REBUILDING)
            _watch_stages(log.timeline, receiver)
            stop: Any = _signals.stop
            receive(
                receiver,
                LOOPBACK,
                stop=stop,
                on_listening=_signals.address.put,
                on_frame=lambda frame: keep(frame.number, (frame.left, frame.right)),
            )
    else:
        _receive_video(coder, keep, log)
    log.peak_memory_mb = _peak_memory_mb(outputs)
    return log


def _watch_stages(timeline: Timeline, end: Endpoint) -> None:
    for stage, runner in end.networks.runners.items():
        timeline.watch(runner, "resident", stage)


def _send_video(encoder: VideoEncoder, camera: Iterable[StereoPair], link: str, log: EndLog) -> None:
    """Bare datagrams, sent all at once: no real transport would add less delay."""
    opened, address = calling_socket(link)
    with opened:
        for number, pair in enumerate(camera):
            image = np.vstack([pair.left, pair.right])
            with log.timeline.span(CODING):
                data = b"".join(encoder.encode(image))
            room_bytes = MAX_PACKET_BYTES - _PIECE.size
            starts = range(0, len(data), room_bytes)
            for index, start in enumerate(starts):
                opened.sendto(_PIECE.pack(number, index, len(starts)) + data[start : start + room_bytes], address)
            log.sizes_bytes.append(len(data))
            if _signals.stop.is_set():
                break
        encoder.encode(None)
        opened.sendto(_PIECE.pack(0, 0, 0), address)


def _receive_video(coder: VideoCoder, keep: Callable[[int, Iterable[Image]], None], log: EndLog) -> None:
    decoder, pieces = VideoDecoder(coder.codec.decoder, threads=0), list[bytes]()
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
                with log.timeline.span(REBUILDING):
                    pictures = decoder.decode(number, b"".join(pieces))
                for shown, picture in pictures.items():
                    keep(shown, np.split(picture, 2))


def _peak_memory_mb(held: Image) -> float:
    """On Linux, `getrusage` would count the parent's memory too."""
    if _STATUS.is_file():
        peak_bytes = 1024 * int(_STATUS.read_text().partition("VmHWM:")[2].split()[0])
    else:
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round((peak_bytes - held.nbytes) / 1e6, 1)
