"""The picture's quality against rate, loss and noise: `eval quality`, `loss` and `channel`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from ...bench.clips import load_clip
from ...bench.peers import PEERS
from ...bench.quality.rates import THIN_PEERS, Row, compare_quality
from ...bench.rate import Rate, chosen_rates
from ...common.errors import chosen, needs_extra
from ...common.plurals import counted
from ...engines.bundle.bundle import Bundle
from ...engines.parts.radio import RADIO
from ...runtime.radio.channel import MODELS, Channel
from ...runtime.stream.budget import DEFAULT_RATIO, parse_bitrate
from ...runtime.transport.impairment import Trace
from .. import options
from ..console import Cells, figure, provenance, ran_on, show, show_json, show_table

_USUAL_ROUND_TRIP_MS = 40
_MOST_COLUMNS = 8


def quality(
    running: options.Running,
    source: options.Source,
    ratio: options.Ratios = None,
    bitrate: options.Bitrates = None,
    coding: options.Coding = "auto",
    expected_loss: options.ExpectedLoss = None,
    mono: options.Mono = False,
    frames: options.MeasuredFrames = 30,
    peer: Annotated[list[str] | None, Option(help="Only these peers, such as 'x264 with regions'. Repeatable.")] = None,
    region: options.Regions = None,
    out: options.Plot = Path("quality.png"),
    overwrite: options.Overwrite = False,
) -> None:
    """Measure PSNR and SSIM beside x264, x265 and JPEG. All get equal bytes. Default: 10x to 200x."""
    with needs_extra("eval", "Measuring quality"):
        from ...bench.plots import plot_quality
    plot = options.claimed_plot(out, "quality.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames, mono=mono)
    rates = chosen_rates(opened, ratio, bitrate, coding, expected_loss)
    peers = peer or (THIN_PEERS if bitrate else [*PEERS])
    rows = compare_quality(clip, opened, rates, peers, options.parse_regions(region))
    with plot:
        plot_quality(rows, clip.key_area_name, plot.place)
    about = {"frames": len(clip.pairs), **provenance(opened), "key_area": clip.key_area_name}
    show_json({**about, "plot": plot.place, "rows": [row.as_json() for row in rows]})
    show_quality(rows, clip.key_area_name)
    show(f"{counted(len(clip.pairs), 'pair')} on {ran_on(opened)}. The plot is {plot.place}.")


def show_quality(rows: Sequence[Row], key_area: str) -> None:
    lines = []
    for row in rows:
        scores = row.score.psnr_db, figure(row.score.ssim, 3), row.score.key_psnr_db, figure(row.score.key_ssim, 3)
        lines.append((row.coder, row.size_bytes, row.bitrate / 1e6, figure(row.ratio, 1), *scores))
    show_table(("Coder", "Bytes", "Mbit/s", "Ratio", "PSNR", "SSIM", "Key PSNR", "Key SSIM"), lines)
    show(f"PSNR is RGB, in dB. Key figures are for the left view's {key_area}.")


def loss(
    running: options.Running,
    source: options.Source,
    ratio: options.Ratio = None,
    bitrate: options.Bitrate = None,
    coding: options.Coding = "auto",
    trace: options.Trace = None,
    round_trip_ms: Annotated[
        float | None, Option(help="Default: 40. Without this, --bitrate or --trace, the link is one-way.")
    ] = None,
    one_way: options.OneWay = False,
    seconds: Annotated[
        float | None, Option(help="Play the pairs forth and back this long. Default: once, or the whole trace.")
    ] = None,
    losses: Annotated[list[float] | None, Option("--loss", help="A share of packets. Repeatable.")] = None,
    burst: Annotated[list[int] | None, Option(min=1, help="Packets lost at a time. Repeatable.")] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="How many times each loss is drawn.")] = 3,
    frames: options.MeasuredFrames = 30,
    coder: Annotated[list[str] | None, Option(help="Only these rows, such as x265. Repeatable.")] = None,
    out: options.Plot = Path("loss.png"),
    overwrite: options.Overwrite = False,
) -> None:
    """Measure quality, delay and freezes on a bad network. The peer is x264 with --bitrate, and x265 without.

    By default it loses up to 30% of packets, at random and in bursts of 4; or none, with --trace.
    """
    with needs_extra("eval", "Measuring loss"):
        from ...bench.loss.scoring import IN_TIME_S
        from ...bench.loss.trial import RICH_CODERS, THIN_CODERS, Network, compare_under_loss
        from ...bench.plots import plot_loss
    usual_ratio = None if bitrate else DEFAULT_RATIO
    rate = Rate(usual_ratio if ratio is None else ratio, parse_bitrate(bitrate) if bitrate else None, coding)
    network = Network(
        losses=losses or ([0] if trace else [0, 0.03, 0.1, 0.2, 0.3]),
        bursts=burst or ([1] if trace else [1, 4]),
        seeds=seeds,
        round_trip_s=(_USUAL_ROUND_TRIP_MS if round_trip_ms is None else round_trip_ms) / 1e3,
        one_way=one_way or (round_trip_ms is None and not (bitrate or trace)),
        trace=Trace.read(trace) if trace else None,
    )
    plot = options.claimed_plot(out, "loss.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames)
    coders = coder or (THIN_CODERS if bitrate else RICH_CODERS)
    seconds = network.trace.duration_s if network.trace and seconds is None else seconds
    results = list(compare_under_loss(clip, opened, rate, network, coders, seconds))
    with plot:
        plot_loss(results, clip.key_area_name, plot.place)
    rows = [row for row, _ in results]
    about = {"frames": results[0][1].programme.frames, "seeds": seeds, **provenance(opened)}
    link = {"round_trip_ms": 1e3 * network.round_trip_s, "one_way": network.one_way, "trace": trace}
    show_json({**about, **link, "key_area": clip.key_area_name, "plot": plot.place, "rows": rows})
    lines = []
    for row in rows:
        timing = f"{row.delivered:.1%}", f"{row.in_time:.1%}", figure(row.delay_p99_ms, 0), f"{row.frozen:.1%}"
        psnrs_db = row.psnr_db, row.key_psnr_db, row.worst_psnr_db
        lines.append((row.coder, f"{row.loss:.0%}", row.burst, row.size_bytes, *timing, *psnrs_db))
    headings = "Coder", "Lost", "Burst", "Bytes", "Shown", "In time", "p99 ms", "Frozen"
    show_table((*headings, "PSNR", "Key PSNR", "Worst PSNR"), lines)
    show(f"PSNR is RGB, in dB, as shown: a missing frame counts as the one before. In time is within {IN_TIME_S:g} s.")
    show(f"Key figures are for the left view's {clip.key_area_name}. The plot is {plot.place}.")


def channel(
    running: options.Running,
    source: options.Source,
    snr: Annotated[list[float] | None, Option(metavar="DB", help="Repeatable. Default: every dB from 0 to 20.")] = None,
    model: Annotated[list[str] | None, Option("--model", "--fading", help="awgn or rayleigh. Default: both.")] = None,
    ratio: Annotated[float | None, Option(help="Take the symbols of a stream at this ratio. Default: 30.")] = None,
    frames: options.MeasuredFrames = 12,
    peer: Annotated[
        list[str] | None, Option(help="Only these: JPEG, x265, 'semlink packets', or none. Repeatable.")
    ] = None,
    blocks: Annotated[int, Option(min=1, max=100_000, help="LDPC blocks for each error rate.")] = 64,
    seed: Annotated[int, Option(min=0)] = 0,
    region: options.Regions = None,
    out: options.Plot = Path("channel.png"),
    overwrite: options.Overwrite = False,
) -> None:
    """Measure the radio's PSNR against SNR. JPEG and x265, with LDPC and QAM, get as many symbols."""
    with needs_extra("radio-eval", "Measuring the channel codec"):
        from ...bench.plots import plot_channels
        from ...bench.radio import SCHEMES, SYMBOLS, compare_channels, curves, steepest_db_per_db
    peers = [name for name in chosen("peer", peer or SCHEMES, (*SCHEMES, "none")) if name in SCHEMES]
    plot = options.claimed_plot(out, "channel.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames)
    models, snrs_db = dict.fromkeys(name.lower() for name in model or MODELS), sorted(set(snr or range(21)))
    channels = [Channel(snr_db, name, seed) for name in models for snr_db in snrs_db]
    points = compare_channels(clip, opened, ratio, channels, peers, options.parse_regions(region), blocks)
    by_model = {name: curves(points, name) for name in models}
    with plot:
        plot_channels(by_model, key_area := clip.key_area_name, plot.place)
    steepest = {name: steepest_db_per_db(found[SYMBOLS]) for name, found in by_model.items()}
    untrained = Bundle.open(running.bundle, RADIO).manifest.untrained
    about = {"frames": len(clip.pairs), **provenance(opened), "untrained": untrained, "key_area": key_area}
    show_json({**about, "plot": plot.place, "steepest_db_per_db": steepest, "rows": points})
    for name, found in by_model.items():
        shown = slice(None, None, -(-len(found[SYMBOLS]) // _MOST_COLUMNS))
        rows: list[Cells] = [
            (coder, curve[0].symbols, *(f"{p.psnr_db:.1f} / {figure(p.key_psnr_db, 1)}" for p in curve[shown]))
            for coder, curve in found.items()
        ]
        show_table((name, "Symbols", *(f"{point.snr_db:g} dB" for point in found[SYMBOLS][shown])), rows)
        show(f"The steepest step of {SYMBOLS} is {figure(steepest[name])} dB per dB.")
        show()
    show(f"RGB PSNR in dB of the whole frame / the left view's {key_area}. A lost frame is scored as plain grey.")
    weights = ", with untrained weights" if untrained else ""
    show(f"{counted(len(clip.pairs), 'pair')} on {opened.name} {opened.precision}{weights}. The plot is {plot.place}.")
