"""`demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.errors import needs_extra
from ..common.output_rule import OutputRule
from ..common.plurals import counted
from ..engines.backend import DEFAULT_BACKEND, open_backend
from ..engines.bundle.bundle import parts_in
from ..engines.parts.objects import OBJECTS
from ..runtime import ReceivedFrame, Receiver, Transmitter
from ..runtime.detection.detector import detected
from ..runtime.stream.budget import DEFAULT_RATIO
from .console import Status, say, show, show_json, stopped_by_signal
from .eval.shared import key_area_name, show_quality
from .options.outputs import OverwriteOption
from .options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption, RegionOption, parse_regions
from .options.view import View, ViewFileOption, ViewOption
from .summary import Meter

_FOUND_SHARE = 0.8


def demo(
    source: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]", help="As for transmit. Default: a pan across a motorcycle."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the video and the picture.")] = Path("demo-out"),
    ratio: Annotated[float | None, typer.Option(help="Raw 24-bit bytes over bytes sent. Default: 30.")] = None,
    frames: Annotated[int, typer.Option(min=1, max=300, help="Play at most this many pairs.")] = 40,
    region: RegionOption = None,
    overwrite: OverwriteOption = False,
    view: ViewOption = False,
    view_file: ViewFileOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Run both ends over loopback UDP, and show what arrived beside JPEG at equal bytes."""
    with needs_extra("demo", "The demo"):
        from ..bench.clips import load_clip
        from ..bench.demo import run as steps
        from ..bench.demo.pictures import write_pictures
    video, picture, meter = out / "demo.mp4", out / "demo.png", Meter()
    is_live = not all(Path(each).is_file() or Path(each).is_dir() for each in source or ())
    rule = OutputRule(live=is_live, overwrite=overwrite, inputs=source or ())
    outputs = rule.claim(video, lambda place: [place, place.with_suffix(picture.suffix)])
    viewing = View(view, view_file, video, rule)
    opened, regions = open_backend(backend, bundle, precision), parse_regions(region)
    clip = load_clip(source, frames) if source else steps.motorcycle_clip(frames)
    if not source and not regions and (found := steps.motorcycle_share(detected(opened, clip.pairs))) < _FOUND_SHARE:
        regions = [steps.MOTORCYCLE_REGION]
        say(
            f"The detector knows only road scenes, and its boxes here cover {found:.0%} of the motorcycle. So that is "
            f"marked, in yellow, with --region {','.join(map(str, regions[0].corners))}."
        )
    ratio = ratio if ratio is not None else opened.bundle.preset.fixed_ratio or DEFAULT_RATIO
    has_metres = clip.pairs[0].calibration is not None and OBJECTS in parts_in(opened.bundle.folder)
    transmitter, receiver = (
        Transmitter(ratio=ratio, fps=clip.fps, regions=regions, backend=opened),
        Receiver(objects=viewing.wanted and has_metres, backend=opened),
    )
    with stopped_by_signal() as stop:
        receiver.rebuilder.keeps_flow = viewing.wanted
        with viewing.shown(stop) as show_frame, Status(len(clip.pairs)) as status:

            def on_frame(frame: ReceivedFrame) -> None:
                show_frame(frame)
                status.update(f"UDP, {opened.precision}: {meter.tick()}, {counted(len(frame.boxes[0]), 'key area')}")

            received = steps.over_loopback(clip, transmitter, receiver, stop, on_frame)
            if not received:
                return
            status.update("Coding JPEG at equal bytes, and writing the pictures")
            sent: dict[str, Any] = transmitter.report()
            result = steps.beside_jpeg(clip, received, ratio, sent["bytes"] * len(received) // sent["frames"])
            with outputs:
                write_pictures(result.originals, received, outputs.place, outputs.place.with_suffix(picture.suffix))
        video = outputs.place
        picture = video.with_suffix(picture.suffix)
        if json:
            files = {"video": video, "picture": picture, "regions": [box.corners for box in regions]}
            ends = {"transmitter": sent, "receiver": receiver.report(), "pairs_per_s": meter.pairs_per_s}
            show_json(
                {**files, **ends, "key_area": key_area_name(clip), "rows": [row.as_json() for row in result.rows]}
            )
            return
        pace = f", at {meter.pairs_per_s:.1f} a second" if meter.pairs_per_s else ""
        crossed = f"{len(received)} of {counted(sent['frames'], 'pair')}"
        show(f"{crossed} crossed loopback UDP on {opened.name} {opened.precision}{pace}.")
        show_quality(result.rows, key_area_name(clip))
        show(f"Watch {video}, or look at {picture}.")
