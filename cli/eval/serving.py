"""`eval serving`."""

import itertools
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule
from ...common.plurals import counted
from ...engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ...runtime import open_source
from ...runtime.serving.settings import ServerOptions
from ..console import Status, figure, show, show_json
from ..options.outputs import OverwriteOption
from ..options.shared import (
    BackendOption,
    BundleOption,
    JsonOption,
    PrecisionOption,
    SourceArgument,
    parse_size,
    provenance,
)
from ..serve import BatchOption, DelayOption, WorkersOption

if TYPE_CHECKING:
    from ...bench.serving.cameras import Camera

Streams = Annotated[int, typer.Option(min=1, max=250, help="Cameras, each with other windows on the source.")]
Size = Annotated[str, typer.Option(metavar="WxH", help="Of their views.")]
_SOURCE_PAIRS = 12


def serving(
    source: SourceArgument,
    streams: Streams = 16,
    size: Size = "160x96",
    fps: Annotated[float, typer.Option(min=0.5, max=100, help="Pairs a second, from each.")] = 2.0,
    seconds: Annotated[float, typer.Option(min=1, max=10**6)] = 600.0,
    trouble: Annotated[
        bool, typer.Option("--trouble", help="Add a stream that is too fast, one that stalls, and a flood of noise.")
    ] = False,
    batch: BatchOption = ServerOptions.batch,
    max_delay_ms: DelayOption = ServerOptions.max_delay_ms,
    workers: WorkersOption = ServerOptions.workers,
    out: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Plot its memory.")] = None,
    overwrite: OverwriteOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Run `serve` on loopback for a long time. Follow its memory, and check every frame that it writes."""
    with needs_extra("serve", "Serving"):
        from ...bench.serving.soak import TROUBLES, soak
    if out:
        with needs_extra("eval", "The plot"):
            from ...bench.serving.plot import plot_memory
        plot = OutputRule(overwrite=overwrite, inputs=source or ()).claim(out)
    if not math.isfinite(fps * seconds):
        raise SemlinkError("--fps and --seconds must be numbers.")
    given = {"batch": batch, "max-delay-ms": max_delay_ms, "workers": workers, "max-streams": streams + len(TROUBLES)}
    given_too = {"bundle": bundle, "backend": backend, "precision": precision}
    options = [f"--{name}={value}" for name, value in {**given, **given_too}.items() if value is not None]
    opened = open_backend(backend, bundle, precision)
    cameras, sent = made_cameras(source, streams, size, opened), streams * round(seconds * fps)
    with Status(sent) as status:
        found = soak(cameras, fps, seconds, options, trouble=trouble, progress=status.update)
    if out:
        with plot:
            plot_memory(found.history, f"{counted(streams, 'stream')} of {size} at {fps:g} pairs a second", plot.place)
    frames, memory_mb = found.frames, found.memory_mb
    if json:
        show_json({"streams": streams, "size": size, "fps": fps, **provenance(opened), **asdict(found)})
    else:
        show(
            f"Of {found.sent:,} frames sent, {frames['right']:,} came out right, {frames['mixed_up']:,} mixed up and "
            f"{frames['damaged']:,} damaged, on {opened.name} {opened.precision}. {found.dropped_frames:,} were "
            f"dropped, and {found.lost_packets:,} packets lost."
        )
        show(
            f"Memory went from {memory_mb['settled']} MB after a tenth of the run to {memory_mb['last']} MB. In the "
            f"second half it grew by {found.growth_mb_per_hour} MB an hour."
        )
        show(
            f"The server took {found.cores} cores, or {found.cpu_ms} ms a pair, with {found.mean_batch} pairs a batch. "
            f"A frame was written {figure(found.frame_ms.get('mean'), 1)} ms after its last packet, on average."
        )
    if frames["mixed_up"] or not frames["right"]:
        mixed_up = counted(frames["mixed_up"], "frame was", "frames were")
        raise SemlinkError(f"{mixed_up} mixed up, and {frames['right']} came out right.")


def made_cameras(source: list[str], count: int, size: str, backend: Backend) -> "list[Camera]":
    from ...bench.serving.cameras import cameras

    with open_source(source) as opened:
        pairs = list(itertools.islice(opened, _SOURCE_PAIRS))
    made = []
    with Status(count) as status:
        for camera in cameras(pairs, count, parse_size(size), backend):
            status.update("Coding the cameras' frames")
            made.append(camera)
    return made
