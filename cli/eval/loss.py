"""`eval loss`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ...runtime.stream.budget import DEFAULT_RATIO, parse_bitrate
from ...runtime.transport.impairment import Trace
from ..channel import TraceOption
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running
from ..options.links import BitrateOption, CodingOption, RatioOption
from ..options.outputs import OverwriteOption
from ..options.shared import SourceArgument, provenance
from .shared import MeasuredFrames, PlotOption, claimed_plot, key_area_name

_USUAL_ROUND_TRIP_MS = 40


def loss(
    source: SourceArgument,
    ratio: RatioOption = None,
    bitrate: BitrateOption = None,
    coding: CodingOption = "auto",
    trace: TraceOption = None,
    round_trip_ms: Annotated[
        float | None, typer.Option(help="Default: 40. Without this, --bitrate or --trace, the link is one-way.")
    ] = None,
    one_way: Annotated[bool, typer.Option("--one-way", help="Pass nothing back.")] = False,
    seconds: Annotated[
        float | None, typer.Option(help="Play the pairs forth and back this long. Default: once, or the whole trace.")
    ] = None,
    losses: Annotated[list[float] | None, typer.Option("--loss", help="A share of packets. Repeatable.")] = None,
    burst: Annotated[list[int] | None, typer.Option(min=1, help="Packets lost at a time. Repeatable.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many times each loss is drawn.")] = 3,
    frames: MeasuredFrames = 30,
    coder: Annotated[list[str] | None, typer.Option(help="Only these rows, such as x265. Repeatable.")] = None,
    out: PlotOption = Path("loss.png"),
    overwrite: OverwriteOption = False,
    *,
    running: Running,
) -> None:
    """Measure quality, delay and freezes on a bad network. The peer is x264 with --bitrate, and x265 without.

    By default it loses up to 30% of packets, at random and in bursts of 4; or none, with --trace.
    """
    with needs_extra("eval", "Measuring loss"):
        from ...bench.clips import load_clip
        from ...bench.loss.scoring import IN_TIME_S, LossRow, Viewing
        from ...bench.loss.trial import RICH_CODERS, THIN_CODERS, Network, compare_under_loss
        from ...bench.plots import plot_loss
        from ...bench.rate import Rate
    rate = Rate(
        DEFAULT_RATIO if ratio is None and not bitrate else ratio, parse_bitrate(bitrate) if bitrate else None, coding
    )
    network = Network(
        losses=losses or ([0] if trace else [0, 0.03, 0.1, 0.2, 0.3]),
        bursts=burst or ([1] if trace else [1, 4]),
        seeds=seeds,
        round_trip_s=(_USUAL_ROUND_TRIP_MS if round_trip_ms is None else round_trip_ms) / 1e3,
        one_way=one_way or (round_trip_ms is None and not (bitrate or trace)),
        trace=Trace.read(trace) if trace else None,
    )
    plot = claimed_plot(out, "loss.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames)
    coders = coder or (THIN_CODERS if bitrate else RICH_CODERS)
    seconds = network.trace.duration_s if network.trace and seconds is None else seconds
    results: list[tuple[LossRow, Viewing]] = []
    with Status() as status:
        count = len(network.losses) * len(network.bursts) * len(coders)
        for result in compare_under_loss(
            clip, opened, rate, network, coders, seconds, lambda work: status.update(work, len(results), count)
        ):
            results.append(result)
    with plot:
        plot_loss(results, key_area_name(clip), plot.place)
    rows = [row for row, _ in results]
    if running.json:
        about = {"frames": results[0][1].programme.frames, "seeds": seeds, **provenance(opened)}
        link = {"round_trip_ms": 1e3 * network.round_trip_s, "one_way": network.one_way, "trace": trace}
        show_json(
            {**about, **link, "key_area": key_area_name(clip), "plot": plot.place, "rows": list(map(asdict, rows))}
        )
        return
    show_table(
        ("Coder", "Lost", "Burst", "Bytes", "Shown", "In time", "p99 ms", "Frozen", "PSNR", "Key PSNR", "Worst PSNR"),
        [
            (
                row.coder,
                f"{row.loss:.0%}",
                str(row.burst),
                f"{row.size_bytes:,}",
                f"{row.delivered:.1%}",
                f"{row.in_time:.1%}",
                figure(row.delay_p99_ms, 0),
                f"{row.frozen:.1%}",
                *map(figure, (row.psnr_db, row.key_psnr_db, row.worst_psnr_db)),
            )
            for row in rows
        ],
    )
    show(f"PSNR is RGB, in dB, as shown: a missing frame counts as the one before. In time is within {IN_TIME_S:g} s.")
    show(f"Key figures are for the left view's {key_area_name(clip)}. The plot is {plot.place}.")
