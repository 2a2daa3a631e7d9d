"""`demo`."""

import math
import sys
import threading
import webbrowser
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..bench.clips import load_clip
from ..bench.quality.rates import Row, at_equal_bytes
from ..bench.rate import Rate, chosen_rates
from ..common.errors import SemlinkError, needs_extra
from ..common.output_rule import OutputRule
from ..common.plurals import counted
from ..common.progress import progress
from ..engines.bundle.bundle import parts_in
from ..engines.parts.objects import OBJECTS
from ..runtime import ReceivedFrame, Receiver
from . import options
from .console import show, show_json, stopped_by_signal, wants_json
from .eval.quality import show_quality
from .summary import Meter
from .view import View, ViewFileOption, ViewOption, has_display

_BITRATE, _OWN_CLIP_BITRATE = 1e6, 3e5
"""The demo's own clip is small and calm, so it needs a thinner link to be as hard as a road is at 1 Mbit/s."""
_HTTP = "127.0.0.1:0"


def demo(
    running: options.Running,
    source: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]", help="As for transmit. Default: a pan across a motorcycle.")
    ] = None,
    live: Annotated[
        bool, Option("--live", help="Keep playing, on a page where you can watch and steer, until Ctrl-C.")
    ] = False,
    http: Annotated[str, Option(metavar="HOST:PORT", help="With --live, the page's address.")] = _HTTP,
    out: Annotated[Path, Option(help="The folder for the video and the picture.")] = Path("demo-out"),
    bitrate: Annotated[str | None, Option(help="Bits a second. Default: 1M, or 300k for the motorcycle.")] = None,
    ratio: Annotated[float | None, Option(help="Raw 24-bit bytes over bytes sent, in place of --bitrate.")] = None,
    frames: Annotated[int, Option(min=1, max=300, help="Play at most this many pairs.")] = 40,
    region: options.Regions = None,
    overwrite: options.Overwrite = False,
    view: ViewOption = False,
    view_file: ViewFileOption = None,
) -> None:
    """Show a thin link beside x264. Both ends run over loopback UDP, and x264 gets as many bytes."""
    with needs_extra("demo", "The demo"):
        from ..bench import demo as steps
    if live:
        if ratio or view or view_file or wants_json.get():
            raise SemlinkError("--live takes a --bitrate and shows its own page. Leave out --ratio, --view and --json.")
        opened = running.open()
        with suppress(Exit), stopped_by_signal() as stop:
            steps.run_live(source, bitrate or "1M", options.parse_regions(region), http, opened, stop, _open_page)
        return
    if http != _HTTP:
        raise SemlinkError("--http is for the live demo. Add --live.")
    video, meter = out / "demo.mp4", Meter()
    is_live = not all(Path(each).is_file() or Path(each).is_dir() for each in source or ())
    rule = OutputRule(live=is_live, overwrite=overwrite, inputs=source or ())
    outputs = rule.claim(video, lambda place: [place, place.with_suffix(".png")])
    viewing = View(view, view_file, video, rule)
    opened, regions = running.open(), options.parse_regions(region)
    clip = load_clip(source, frames) if source else steps.motorcycle_clip(frames)
    # The demo's own clip is one photograph, so its key area is known.
    regions = regions or ([] if source else [steps.MOTORCYCLE_REGION])
    usual = [Rate(bitrate=_BITRATE if source else _OWN_CLIP_BITRATE)]
    if ratio is not None and bitrate:
        raise SemlinkError("Give a ratio or a bitrate, not both.")
    (rate,) = chosen_rates(opened, None if ratio is None else [ratio], [bitrate] if bitrate else None, usual=usual)
    has_metres = clip.pairs[0].calibration is not None and OBJECTS in parts_in(opened.bundle.folder)
    transmitter = rate.transmitter(opened, clip.fps, regions=regions, detector=None if source else "none")
    receiver = Receiver(objects=viewing.wanted and has_metres, finish_ms=math.inf, backend=opened)
    with stopped_by_signal() as stop:
        receiver.rebuilder.keeps_flow = viewing.wanted
        with viewing.shown(stop) as show_frame:

            def on_frame(frame: ReceivedFrame) -> None:
                show_frame(frame)
                key_areas = counted(len(frame.boxes[0]), "key area")
                progress(f"UDP, {opened.precision}: {meter.tick()}, {key_areas}", meter.frames, len(clip.pairs))

            received = steps.over_loopback(clip, transmitter, receiver, stop, on_frame)
            if not received:
                return
            progress("Coding x264 at equal bytes, and writing the pictures")
            sent: dict[str, Any] = transmitter.report()
            clip = replace(clip, pairs=clip.pairs[: round(received[-1].time_s * clip.fps) + 1])
            shown = steps.on_show(clip, received)
            rows, videos = zip(*at_equal_bytes(clip, rate, shown, sent["bytes"], ["x264"], regions), strict=True)
            captioned = {"Original": clip.stacked(), **dict(zip(map(_caption, rows), videos, strict=True))}
            with outputs:
                steps.write_pictures(captioned, shown, clip.fps, outputs.place, outputs.place.with_suffix(".png"))
        video, picture = outputs.place, outputs.place.with_suffix(".png")
        files = {"video": video, "picture": picture, "regions": [box.corners for box in regions]}
        ends = {"transmitter": sent, "receiver": receiver.report(), "pairs_per_s": meter.pairs_per_s}
        show_json({**files, **ends, "key_area": clip.key_area_name, "rows": [row.as_json() for row in rows]})
        pace = f", at {meter.pairs_per_s:.1f} a second" if meter.pairs_per_s else ""
        crossed = f"{len(received)} of {counted(sent['frames'], 'pair')}"
        show(f"{crossed} crossed loopback UDP on {opened.name} {opened.precision}{pace}.")
        show_quality(rows, clip.key_area_name)
        show(f"Watch {video}, or look at {picture}.")


def _open_page(address: str) -> None:
    print(f"Watch at {address} and stop with Ctrl-C.", file=sys.stderr, flush=True)
    # Without a display, Python would start a browser in the terminal.
    if sys.stderr.isatty() and has_display():
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def _caption(row: Row) -> str:
    key = "" if row.score.key_psnr_db is None else f", {row.score.key_psnr_db:.1f} dB on key areas"
    return f"{row.coder} at {row.bitrate / 1e6:.2f} Mbit/s: {row.score.psnr_db:.1f} dB on the whole frame{key}"
