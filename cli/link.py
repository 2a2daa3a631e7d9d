"""`transmit` and `receive`."""

import math
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import runtime
from ..common.errors import SemlinkError
from ..common.plurals import counted
from ..engines.backend import DEFAULT_BACKEND
from ..runtime.radio.sigmf import is_sigmf
from . import radio
from .console import Status, figure, peak_memory_mb, say, show, show_json, stopped_by_signal
from .full_disk import full_disk_named
from .keys import InsecureOption, KeyFileOption, require_loopback
from .options.objects import BoxesOption, FinderOption, ReceiverCalibOption, finding, show_objects
from .options.shared import (
    BackendOption,
    BundleOption,
    CalibOption,
    FramesOption,
    JsonOption,
    MonoOption,
    PrecisionOption,
    RegionOption,
    SourceArgument,
    parse_bitrate,
    parse_regions,
)
from .options.sound import PromptOption, RefineOption, refined, with_sound_settings
from .options.view import View, ViewFileOption, ViewOption

_LINK_HELP = "udp://HOST:PORT, FILE.sem, or for a radio's symbols FILE.sigmf-data or FILE.sigmf."


class Meter:
    """Counts frames, and their rate from the first to the latest."""

    def __init__(self) -> None:
        self.frames = 0
        self._first_s = self._last_s = 0.0

    def tick(self) -> str:
        self._last_s = time.monotonic()
        self._first_s = self._first_s if self.frames else self._last_s
        self.frames += 1
        return f"frame {self.frames}, {figure(self.pairs_per_s, 1)} pairs/s"

    @property
    def pairs_per_s(self) -> float | None:
        return round((self.frames - 1) / (self._last_s - self._first_s), 2) if self._last_s > self._first_s else None


def transmit(
    source: SourceArgument,
    to: Annotated[str, typer.Option(metavar="LINK", help=_LINK_HELP)],
    ratio: Annotated[float | None, typer.Option(help="Raw 24-bit bytes over bytes sent. Default: 30.")] = None,
    bitrate: Annotated[str | None, typer.Option(help="Bits a second, such as 2M, in place of --ratio.")] = None,
    fps: Annotated[float | None, typer.Option(help="Pairs a second. Default: a video's own, or 10.")] = None,
    frames: FramesOption = None,
    loop: Annotated[bool, typer.Option("--loop", help="Play the source again and again.")] = False,
    region: RegionOption = None,
    calib: CalibOption = None,
    mono: MonoOption = False,
    expected_loss: Annotated[
        float | None,
        typer.Option(help="The share of packets that parity is to make good, up to 0.4. Default: as reported."),
    ] = None,
    key_file: KeyFileOption = None,
    sound: Annotated[bool, typer.Option("--sound", help="Also send what a receiver generates sound from.")] = False,
    prompt: PromptOption = None,
    refine: RefineOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Code stereo video, with more bits for its objects, and send or record it."""
    with runtime.open_source(source, fps, calib=calib, mono=mono) as pairs:
        if is_sigmf(to):
            radio.refuse(bitrate=bitrate, mono=pairs.mono, expected_loss=expected_loss, key_file=key_file)
            radio.refuse(sound=sound, prompt=prompt, refine=refine)
            stages = radio.Stages(bundle=bundle, backend=backend, precision=precision)
            radio.transmit(pairs, to, ratio, parse_regions(region), frames, stages, loop=loop, as_json=json)
            return
        transmitter = runtime.Transmitter(
            ratio=ratio,
            bitrate=None if bitrate is None else parse_bitrate(bitrate),
            fps=pairs.fps,
            regions=parse_regions(region),
            expected_loss=expected_loss,
            mono=pairs.mono,
            sound=sound,
            prompt=refined(prompt, refine),
            bundle=bundle,
            backend=backend,
            precision=precision,
        )
        meter, total = Meter(), min(filter(None, (frames, None if loop else pairs.frames)), default=None)
        with stopped_by_signal() as stop:
            with Status(total) as status:
                runtime.transmit(
                    transmitter,
                    pairs.looped() if loop else pairs,
                    to,
                    frames=frames,
                    key_file=key_file,
                    stop=stop,
                    on_frame=lambda size: status.update(
                        f"Sending {meter.tick()}, {8e-6 * size * pairs.fps:.2f} Mbit/s"
                    ),
                )
            _summarise("Sent", {**transmitter.report(), "source": pairs.report()}, meter, json)


@with_sound_settings
def receive(
    link: Annotated[str, typer.Argument(metavar="LINK", help=_LINK_HELP)],
    out: Annotated[Path | None, typer.Option(help="A folder, or a side-by-side video: .mp4, .mov or .mkv.")] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE.sem", help="Keep the stream too, as it arrived.")] = None,
    frames: FramesOption = None,
    idle_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop after this long without a packet, and not when a transmitter ends."),
    ] = None,
    key_file: KeyFileOption = None,
    two_way: Annotated[
        bool, typer.Option("--two-way", help="With a key, heed only a transmitter that answers, so never a replay.")
    ] = False,
    insecure: InsecureOption = False,
    sound: Annotated[
        bool, typer.Option("--sound", help="Generate sound, for the video or the folder's sound.wav.")
    ] = False,
    settings: runtime.SoundSettings | None = None,
    boxes: BoxesOption = False,
    finder: FinderOption = None,
    calib: ReceiverCalibOption = None,
    view: ViewOption = False,
    view_file: ViewFileOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Rebuild stereo video from a link or a recording."""
    viewing = View(view, view_file, out or record)
    if is_sigmf(link):
        radio.refuse(record=record, idle_timeout=idle_timeout, key_file=key_file, two_way=two_way)
        radio.refuse(sound=sound or settings)
        stages = radio.Stages(bundle=bundle, backend=backend, precision=precision)
        radio.receive(link, out, frames, stages, finding(boxes, finder, calib), viewing, json)
        return
    if not (out or record or viewing.wanted):
        raise SemlinkError("Give --out a folder or a video, or --record a FILE.sem.")
    if not (key_file or insecure):
        require_loopback(link, "Give both ends --key-file (see `semlink keygen`), or add --insecure.")
    check_idle_timeout(idle_timeout)
    if settings and not sound:
        raise SemlinkError("Some of these options are for sound. Add --sound.")
    receiver = runtime.Receiver(
        sound=settings or sound, **finding(boxes, finder, calib), bundle=bundle, backend=backend, precision=precision
    )
    meter = Meter()
    with stopped_by_signal() as stop:
        with viewing.of(receiver) as show_frame, Status(frames) as status, full_disk_named(out):

            def on_frame(frame: runtime.ReceivedFrame) -> None:
                show_frame(frame)
                status.update(f"Receiving {meter.tick()}, {frame.lost_fraction:.0%} lost")

            runtime.receive(
                receiver,
                link,
                out,
                frames=frames,
                idle_timeout_s=idle_timeout,
                key_file=key_file,
                two_way=two_way,
                insecure=insecure,
                record=record,
                stop=stop,
                on_listening=lambda address: say(f"Listening on {address}"),
                on_frame=on_frame,
            )
        _summarise("Received", receiver.report(), meter, json)


def check_idle_timeout(idle_timeout_s: float | None) -> None:
    if idle_timeout_s is not None and not 0 < idle_timeout_s <= math.inf:
        raise SemlinkError(f"--idle-timeout must be a number of seconds above 0; got {idle_timeout_s:g}.")


def _summarise(verb: str, report: dict[str, Any], meter: Meter, as_json: bool) -> None:
    if dropped := report.get("dropped_frames"):
        say(f"Warning: the receiver fell behind, and dropped {counted(dropped, 'frame')}. Lower the frame rate.")
    if lost := report.get("packets", {}).get("lost"):
        say(f"Warning: {counted(lost, 'packet was lost, and its', 'packets were lost, and their')} blocks concealed.")
    if report.get("lost_frames"):
        say(f"Warning: {counted(report['lost_frames'], 'frame was', 'frames were')} lost whole.")
    sound = report.get("sound", {})
    if sound.get("skipped_s"):
        say(f"Warning: sound fell behind, and {sound['skipped_s']:.1f} s of it are silence. Use fewer --steps.")
    if as_json:
        show_json({**report, "pairs_per_s": meter.pairs_per_s, "peak_memory_mb": peak_memory_mb()})
    else:
        ratio = f" ({report['ratio']:.1f}x)" if report.get("ratio") else ""
        frame_ms, engine_ms = (figure(report[name]["p50"], 1) for name in ("frame_ms", "engine_ms"))
        show(
            f"{verb} {counted(report['frames'], 'frame')}, {report['bytes']:,} bytes{ratio}, on {report['backend']} "
            f"{report['precision']}: {frame_ms} ms a frame, {engine_ms} in the networks."
        )
        packets = report.get("packets", {})
        if any(packets.values()):
            show(f"Packets: {', '.join(f'{count} {name}' for name, count in packets.items())}.")
        if report.get("clock_offset_ms") is not None:
            latency_ms, doubt_ms = report["latency_ms"]["p50"], report["clock_uncertainty_ms"]
            show(f"From capture to output: {latency_ms:.1f} ms, give or take {doubt_ms:.1f}.")
        show_objects(report)
        if sound:
            amount = (
                f"{sound['seconds']:.1f} s generated"
                if "seconds" in sound
                else f"{figure(sound['kbit_per_s'], 1)} kbit/s"
            )
            show(f"Sound: {amount}, last with the text {sound['prompt']!r}.")
