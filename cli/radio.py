"""What `transmit`, `channel` and `receive` do when their link is a SigMF recording."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from ..common.errors import SemlinkError
from ..common.plurals import counted
from ..runtime import Box, ReceivedFrame
from ..runtime.inputs.sources import Source
from ..runtime.radio import Channel, RadioReceiver, RadioTransmitter, pass_symbols, receive_symbols, transmit_symbols
from .console import Status, figure, peak_memory_mb, say, show, show_json, stopped_by_signal
from .full_disk import full_disk_named
from .options.objects import Finding, show_objects
from .options.view import View


class Stages(TypedDict):
    """Which networks run, and where."""

    bundle: Path | None
    backend: str
    precision: str


def refuse(**options: object) -> None:
    """Takes the values of options that only packets have a use for."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise SemlinkError(f"--{name.replace('_', '-')} is for packets, and not for a radio's analogue symbols.")


def transmit(
    source: Source,
    to: str,
    ratio: float | None,
    regions: Sequence[Box],
    frames: int | None,
    stages: Stages,
    *,
    loop: bool,
    as_json: bool,
) -> None:
    transmitter = RadioTransmitter(ratio=ratio, fps=source.fps, regions=regions, **stages)
    pairs = source.looped() if loop and not source.live else source
    total = min(filter(None, (frames, None if loop else source.frames)), default=None)
    with stopped_by_signal() as stop:
        with Status(total) as status:
            transmit_symbols(
                transmitter,
                pairs,
                to,
                frames=frames,
                stop=stop,
                on_frame=lambda symbols: status.update(f"Sending {symbols:,} symbols a frame"),
            )
        report = transmitter.report()
        _summarise("Sent", report, f"as a stream at {report['ratio']}x would take", as_json)


def channel(source: str, to: str, snr_db: float | None, model: str | None, seed: int, as_json: bool) -> None:
    if snr_db is None:
        raise SemlinkError("A channel for symbols needs --snr, in dB.")
    noisy = Channel(snr_db, model or "awgn", seed)
    with Status() as status:
        symbols = pass_symbols(noisy, source, to, on_progress=lambda *done: status.update("Adding noise", *done))
    if as_json:
        show_json({"symbols": symbols, "model": noisy.model, "snr_db": snr_db, "seed": seed})
    else:
        show(f"Passed {symbols:,} symbols through {noisy.model} at {snr_db:g} dB, to {to}.")


def receive(
    link: str, out: Path | None, frames: int | None, stages: Stages, finding: Finding, view: View, as_json: bool
) -> None:
    if out is None and not view.wanted:
        raise SemlinkError("Give --out a folder or a video.")
    receiver = RadioReceiver(**stages, **finding)
    with stopped_by_signal() as stop:
        with view.of(receiver) as show_frame, Status(frames) as status, full_disk_named(out):

            def on_frame(frame: ReceivedFrame) -> None:
                show_frame(frame)
                status.update(f"Receiving frame {frame.number}")

            receive_symbols(receiver, link, out, frames=frames, stop=stop, on_frame=on_frame)
        report: dict[str, Any] = receiver.report()
        if report["lost_frames"]:
            lost = counted(report["lost_frames"], "frame was", "frames were")
            say(f"Warning: {lost} lost, since noise destroyed the protected part.")
        _summarise("Received", report, f"at an SNR of {report['snr_db']} dB", as_json)
        if not as_json:
            show_objects(report)


def _summarise(verb: str, report: dict[str, Any], about: str, as_json: bool) -> None:
    if as_json:
        show_json({**report, "peak_memory_mb": peak_memory_mb()})
        return
    frame_ms, engine_ms = (figure(report[name]["p50"], 1) for name in ("frame_ms", "engine_ms"))
    show(
        f"{verb} {counted(report['frames'], 'frame')} in {report['symbols']:,} symbols, {about}, on "
        f"{report['backend']} {report['precision']}: {frame_ms} ms a frame, {engine_ms} in the networks."
    )
