"""Whole recordings of symbols: making one, passing it through a channel, and rebuilding its pictures."""

import itertools
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ..outputs.sinks import open_sink
from ..support.read_ahead import Ahead
from ..values.frames import ReceivedFrame, StereoPair
from .channel import Channel
from .sigmf import open_recording, write_recording
from .transceivers import RadioReceiver, RadioTransmitter

AMPLITUDE = 0.2
"""The samples' root mean square in a file. A software radio clips at 1, which is 7 deviations of I or Q away."""
_log = logging.getLogger(__name__)


def transmit_symbols(
    transmitter: RadioTransmitter,
    pairs: Iterable[StereoPair],
    link: str | os.PathLike[str],
    *,
    frames: int | None = None,
    stop: threading.Event | None = None,
    on_frame: Callable[[int], None] = lambda symbols: None,
) -> None:
    """Write `pairs`, or the first `frames` of them, to a SigMF recording. Setting `stop` ends it cleanly."""
    stop, start = stop or threading.Event(), 0
    about: dict[str, Any] = {"core:recorder": "semlink", "core:description": "Stereo video, one sample a symbol."}
    annotations: list[dict[str, Any]] = []
    metadata = {"global": about, "captures": [{"core:sample_start": 0}], "annotations": annotations}
    with write_recording(link, metadata) as write, Ahead(itertools.islice(pairs, frames), 2) as read:
        for number, pair in enumerate(itertools.takewhile(lambda _: not stop.is_set(), read)):
            symbols = transmitter.encode(pair.left, pair.right, time_s=pair.time_s, calibration=pair.calibration)
            write(symbols * np.float32(AMPLITUDE), None)
            place = {"core:sample_start": start, "core:sample_count": len(symbols)}
            annotations.append({**place, "core:label": f"frame {number}"})
            start += len(symbols)
            about["core:sample_rate"] = start / (number + 1) * transmitter.fps
            on_frame(len(symbols))


def pass_symbols(
    channel: Channel,
    source: str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Copy a recording through a channel, whose SNR is of the recording's mean power. Return the count of symbols."""
    with open_recording(source) as recording:
        if recording.has_gains and channel.model != "awgn":
            raise SemlinkError(f"{recording.name} has faded already. Start from the transmitter's recording.")
        if Path(source).resolve().with_suffix("") == Path(to).resolve().with_suffix(""):
            raise SemlinkError(f"{os.fspath(to)} is the recording itself. Choose another name.")
        energy = sum(np.square(np.abs(symbols), dtype=np.float64).sum() for symbols, _ in recording.chunks())
        if not energy:
            raise SemlinkError(f"{recording.name} is empty or silent, so an SNR means nothing for it.")
        amplitude, about, done = np.float32(math.sqrt(energy / recording.samples)), recording.metadata["global"], 0
        note = f"Through {channel.model} at {channel.snr_db:g} dB, with seed {channel.seed}."
        about["core:description"] = f"{about.get('core:description', '')} {note}".strip()
        with write_recording(to, recording.metadata) as write:
            for symbols, earlier_gains in recording.chunks():
                received, gains = channel(symbols / amplitude)
                write(received * amplitude, earlier_gains if gains is None else gains)
                on_progress(done := done + len(symbols), recording.samples)
    return done


def receive_symbols(
    receiver: RadioReceiver,
    link: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    frames: int | None = None,
    stop: threading.Event | None = None,
    on_frame: Callable[[ReceivedFrame], None] = lambda frame: None,
) -> None:
    """Rebuild a SigMF recording into `out`, a folder or a video, and `on_frame`."""
    stop, count = stop or threading.Event(), 0
    receiver._demodulator.start_afresh()
    with ExitStack() as stack:
        recording = stack.enter_context(open_recording(link))
        objects = receiver._watcher.finds_objects
        sink = None if out is None else stack.enter_context(open_sink(Path(out), objects=objects))
        chunks = itertools.takewhile(lambda _: not stop.is_set(), recording.chunks())
        rebuilt = itertools.islice((frame for chunk in chunks for frame in receiver._rebuilt(*chunk)), frames)
        for frame in stack.enter_context(Ahead(rebuilt, 2)):
            if sink:
                sink.frame(frame)
            on_frame(frame)
            count += 1
    if stop.is_set():
        return
    is_cut_off = count != frames and receiver._demodulator.is_inside_burst
    if not count:
        cause = "It holds no symbols of semlink's, at one sample a symbol and with no frequency offset."
        report: dict[str, Any] = receiver.report()
        if lost := report["lost_frames"]:
            cause = f"The noise is too strong for its {counted(lost, 'frame')}."
        raise SemlinkError(
            f"No frame came from {recording.name}. {'It is cut off.' if is_cut_off and not lost else cause}"
        )
    if is_cut_off:
        _log.warning(
            "%s is cut off. Its %s read.", recording.name, counted(count, "whole frame was", "whole frames were")
        )
