"""Whole recordings of symbols: making one, passing it through a channel, and rebuilding its pictures."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ...common.plurals import counted
from ...common.progress import progress
from ..outputs.sinks import open_sink
from ..pipeline.receive_loop import Wanted, run_receive_loop
from ..pipeline.session import warn_cut_off
from ..pipeline.transmit_loop import is_live, run_transmit_loop
from ..stream.rebuilder import Unfinished
from ..transport.links import Link
from ..values.frames import ReceivedFrame, StereoPair
from .channel import Channel
from .sigmf import open_recording, recording_files, write_recording
from .transceivers import RadioReceiver, RadioTransmitter

AMPLITUDE = 0.2
"""The samples' root mean square in a file. A software radio clips at 1, which is 7 deviations of I or Q away."""


def transmit_symbols(
    transmitter: RadioTransmitter,
    pairs: Iterable[StereoPair],
    link: str | os.PathLike[str],
    *,
    frames: int | None = None,
    overwrite: bool = False,
    stop: threading.Event | None = None,
    on_frame: Callable[[int], None] = lambda symbols: None,
) -> None:
    """Write `pairs`, or the first `frames` of them, to a SigMF recording. Setting `stop` ends it cleanly."""
    stop, start = stop or threading.Event(), 0
    about: dict[str, Any] = {"core:recorder": "semlink", "core:description": "Stereo video, one sample a symbol."}
    annotations: list[dict[str, Any]] = []
    metadata = {"global": about, "captures": [{"core:sample_start": 0}], "annotations": annotations}

    def code(pair: StereoPair, time_s: float) -> NDArray[np.complex64]:
        return transmitter.code(pair)

    def send(symbols: NDArray[np.complex64]) -> None:
        nonlocal start
        write(symbols * np.float32(AMPLITUDE), None)
        place = {"core:sample_start": start, "core:sample_count": len(symbols)}
        annotations.append({**place, "core:label": f"frame {len(annotations)}"})
        start += len(symbols)
        about["core:sample_rate"] = start / len(annotations) * transmitter.fps
        on_frame(len(symbols))

    with write_recording(link, metadata, OutputRule(live=is_live(pairs), overwrite=overwrite, stop=stop)) as write:
        run_transmit_loop(pairs, code, send, fps=transmitter.fps, frames=frames, stop=stop)


def pass_symbols(
    channel: Channel, source: str | os.PathLike[str], to: str | os.PathLike[str], *, overwrite: bool = False
) -> int:
    """Copy a recording through a channel, whose SNR is of the recording's mean power. Return the count of symbols."""
    with open_recording(source) as recording:
        if recording.has_gains and channel.model != "awgn":
            raise SemlinkError(f"{recording.name} has faded already. Start from the transmitter's recording.")
        energy = sum(np.square(np.abs(symbols), dtype=np.float64).sum() for symbols, _ in recording.chunks())
        if not energy:
            raise SemlinkError(f"{recording.name} is empty or silent, so an SNR means nothing for it.")
        amplitude, about, done = np.float32(math.sqrt(energy / recording.samples)), recording.metadata["global"], 0
        note = f"Through {channel.model} at {channel.snr_db:g} dB, with seed {channel.seed}."
        about["core:description"] = f"{about.get('core:description', '')} {note}".strip()
        rule = OutputRule(overwrite=overwrite, inputs=recording_files(source))
        with write_recording(to, recording.metadata, rule) as write:
            for symbols, earlier_gains in recording.chunks():
                received, gains = channel(symbols / amplitude)
                write(received * amplitude, earlier_gains if gains is None else gains)
                progress("Adding noise", done := done + len(symbols), recording.samples)
    return done


def receive_symbols(
    receiver: RadioReceiver,
    link: str | os.PathLike[str],
    out: Link | Sequence[Link] | None = None,
    *,
    frames: int | None = None,
    overwrite: bool = False,
    chroma: int = 420,
    stop: threading.Event | None = None,
    on_frame: Callable[[ReceivedFrame], None] = lambda frame: None,
) -> None:
    """Rebuild a SigMF recording into `out`, a folder or a video, and `on_frame`."""
    stop = stop or threading.Event()
    rule = OutputRule(overwrite=overwrite, inputs=recording_files(link), stop=stop)
    receiver.demodulator.start_afresh()
    with (
        open_recording(link) as recording,
        open_sink(out or (), objects=receiver.watcher.finds_objects, chroma=chroma, rule=rule) as sink,
    ):

        def decode(wanted: Wanted) -> Iterable[Unfinished]:
            chunks = itertools.takewhile(lambda _: wanted(), recording.chunks())
            return (finish for chunk in chunks for finish in receiver.decode(*chunk))

        def deliver(frame: ReceivedFrame) -> None:
            sink.frame(frame)
            on_frame(frame)

        count = run_receive_loop(decode, deliver, frames=frames, stop=stop)
    if stop.is_set():
        return
    is_cut_off = count != frames and receiver.demodulator.is_inside_burst
    if not count:
        cause = "It holds no symbols of semlink's, at one sample a symbol and with no frequency offset."
        report: dict[str, Any] = receiver.report()
        if lost := report["lost_frames"]:
            cause = f"The noise is too strong for its {counted(lost, 'frame')}."
        elif is_cut_off:
            cause = "It is cut off."
        raise SemlinkError(f"No frame came from {recording.name}. {cause}")
    if is_cut_off:
        warn_cut_off(recording.name, count)
