"""The receiver as a service: `eval serving`, `batching` and `page`."""

import math
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

from typer import Option

from ...bench.clips import load_clip
from ...bench.serving.cameras import Camera, cameras
from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule
from ...common.plurals import counted
from ...engines.backend import Backend
from ...runtime.serving.settings import ServerOptions
from .. import options
from ..console import figure, provenance, ran_on, say, show, show_json, show_table
from ..serve import BatchOption, DelayOption, WorkersOption

Streams = Annotated[int, Option(min=1, max=250, help="Cameras, each with other windows on the source.")]
Size = Annotated[str, Option(metavar="WxH", help="Of their views.")]
_SOURCE_PAIRS = 12


def serving(
    running: options.Running,
    source: options.Source,
    streams: Streams = 16,
    size: Size = "160x96",
    fps: Annotated[float, Option(min=0.5, max=100, help="Pairs a second, from each.")] = 2.0,
    seconds: Annotated[float, Option(min=1, max=10**6)] = 600.0,
    trouble: Annotated[
        bool, Option("--trouble", help="Add a stream that is too fast, one that stalls, and a flood of noise.")
    ] = False,
    batch: BatchOption = ServerOptions.batch,
    max_delay_ms: DelayOption = ServerOptions.max_delay_ms,
    workers: WorkersOption = ServerOptions.workers,
    out: Annotated[Path | None, Option(metavar="FILE.png", help="Plot its memory.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run `serve` on loopback for a long time. Follow its memory, and check every frame that it writes."""
    with needs_extra("serve", "Serving"):
        from ...bench.serving.soak import TROUBLES, soak
    if out:
        with needs_extra("eval", "The plot"):
            from ...bench.plots import plot_memory
        plot = OutputRule(overwrite=overwrite, inputs=source or ()).claim(out)
    if not math.isfinite(fps * seconds):
        raise SemlinkError("--fps and --seconds must be numbers.")
    given = {"batch": batch, "max-delay-ms": max_delay_ms, "workers": workers, "max-streams": streams + len(TROUBLES)}
    for_server = [f"--{name}={value}" for name, value in (given | running.keywords).items() if value is not None]
    opened = running.open()
    cameras = _cameras(source, streams, size, opened)
    found = soak(cameras, fps, seconds, for_server, trouble=trouble)
    if out:
        with plot:
            plot_memory(found.history, f"{counted(streams, 'stream')} of {size} at {fps:g} pairs a second", plot.place)
    frames, memory_mb = found.frames, found.memory_mb
    show_json({"streams": streams, "size": size, "fps": fps, **provenance(opened), **asdict(found)})
    show(
        f"Of {found.sent:,} frames sent, {frames['right']:,} came out right, {frames['mixed_up']:,} mixed up and "
        f"{frames['damaged']:,} damaged, on {ran_on(opened)}. {found.dropped_frames:,} were "
        f"dropped, and {found.lost_packets:,} packets lost."
    )
    show(
        f"Memory went from {memory_mb['settled']} MB after a tenth of the run to {memory_mb['last']} MB. In the "
        f"second half it grew by {found.growth_mb_per_hour} MB an hour."
    )
    show(
        f"The server took {found.cores} cores, or {found.cpu_ms} ms a pair, with {found.mean_batch} pairs a batch. "
        f"A frame was written {figure(found.mean_frame_ms, 1)} ms after its last packet, on average."
    )
    if frames["mixed_up"] or not frames["right"]:
        mixed_up = counted(frames["mixed_up"], "frame was", "frames were")
        raise SemlinkError(f"{mixed_up} mixed up, and {frames['right']} came out right.")


def _cameras(source: list[str], count: int, size: str, backend: Backend) -> list[Camera]:
    return list(cameras(load_clip(source, _SOURCE_PAIRS).pairs, count, options.parse_size(size), backend))


def batching(
    running: options.Running,
    source: options.Source,
    streams: Streams = 16,
    size: Size = "160x96",
    batch: Annotated[list[int] | None, Option(help="Pairs a batch. Repeatable. Default: 1, 2, 4 and 8.")] = None,
    max_delay_ms: DelayOption = ServerOptions.max_delay_ms,
    workers: WorkersOption = ServerOptions.workers,
    rounds: Annotated[int, Option(min=1, max=1000)] = 3,
    seconds: Annotated[float, Option(min=0, max=3600, help="For each batch size, in each round.")] = 1.0,
) -> None:
    """Pairs a second that many receivers rebuild together, flat out, at each batch size."""
    from ...bench.serving.batching import compare_batches

    if math.isnan(seconds):
        raise SemlinkError("--seconds must be a number.")
    choices = [ServerOptions(batch=each, max_delay_ms=max_delay_ms, workers=workers) for each in batch or (1, 2, 4, 8)]
    opened = running.open()
    cameras = _cameras(source, streams, size, opened)
    rows = compare_batches(cameras, opened, choices, rounds, seconds)
    show_json({"streams": streams, "size": size, "workers": workers, **provenance(opened), "rows": rows})
    headings = "Batch", "Pairs/s", "Slowest round", "Fastest round", "Mean batch", "CPU ms a pair"
    show_table(headings, map(astuple, rows))
    show(f"{counted(streams, 'stream')} of {size}, on {ran_on(opened)}.")


def page(
    source: options.Source,
    bitrate: Annotated[str, Option(help="Bits a second.")] = "1M",
    seconds: Annotated[int, Option(min=1, max=3600)] = 20,
    finished: Annotated[bool, Option("--finished", help="Watch finished pictures, and not H.264.")] = False,
) -> None:
    """The delay from capture to the live page in headless Chromium, for the source's left view."""
    with needs_extra("dev", "Measuring the page"):
        from ...bench.page import measure
    say(f"Starting both ends and Chromium, and then watching for {seconds} s.")
    rows = measure(source, bitrate, seconds, finished=finished)
    show_json({"rows": rows})
    headings = "From capture to", "Frames/s", "Median ms", "p99 ms"
    show_table(headings, [(row.place, *(figure(value, 1) for value in astuple(row)[1:])) for row in rows])
