"""`eval quality`, and what single stages add to it: `eval ablation` and `eval flow`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import SemlinkError, needs_extra
from ...common.plurals import counted
from ...engines.backend import CPU_BACKEND, open_backend
from ...runtime import open_source
from ...runtime.codec.choice import require_block_codec
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running
from ..options.links import CodingOption, ExpectedLossOption
from ..options.outputs import OverwriteOption
from ..options.shared import (
    BundleOption,
    JsonOption,
    MonoOption,
    PrecisionOption,
    RegionOption,
    SourceArgument,
    parse_regions,
    provenance,
)
from .shared import Bitrates, MeasuredFrames, PlotOption, Ratios, claimed_plot, key_area_name, show_quality


def quality(
    source: SourceArgument,
    ratio: Ratios = None,
    bitrate: Bitrates = None,
    coding: CodingOption = "auto",
    expected_loss: ExpectedLossOption = None,
    mono: MonoOption = False,
    frames: MeasuredFrames = 30,
    peer: Annotated[
        list[str] | None, typer.Option(help="Only these peers, such as 'x264 with regions'. Repeatable.")
    ] = None,
    region: RegionOption = None,
    out: PlotOption = Path("quality.png"),
    overwrite: OverwriteOption = False,
    *,
    running: Running,
) -> None:
    """Measure PSNR and SSIM beside x264, x265 and JPEG. All get equal bytes. Default: 10x to 200x."""
    with needs_extra("eval", "Measuring quality"):
        from ...bench.clips import load_clip
        from ...bench.peers import PEERS
        from ...bench.plots import plot_quality
        from ...bench.quality.rates import THIN_PEERS, compare_quality
        from ...bench.rate import chosen_rates
    plot = claimed_plot(out, "quality.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames, mono=mono)
    rates, peers = (
        chosen_rates(opened, ratio, bitrate, coding, expected_loss),
        peer or (THIN_PEERS if bitrate else [*PEERS]),
    )
    with Status(len(rates) * (2 + len(peers))) as status:
        rows = compare_quality(clip, opened, rates, peers, parse_regions(region), status.update)
    with plot:
        plot_quality(rows, key_area_name(clip), plot.place)
    if running.json:
        about = {"frames": len(clip.pairs), **provenance(opened)}
        show_json(
            {**about, "key_area": key_area_name(clip), "plot": plot.place, "rows": [row.as_json() for row in rows]}
        )
    else:
        show_quality(rows, key_area_name(clip))
        show(f"{counted(len(clip.pairs), 'pair')} on {opened.name} {opened.precision}. The plot is {plot.place}.")


def ablation(
    source: SourceArgument,
    ratio: Ratios = None,
    frames: MeasuredFrames = 30,
    variant: Annotated[list[str] | None, typer.Option(help="Only these rows, such as 'no SpyNet'. Repeatable.")] = None,
    bundle: BundleOption = None,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Switch off each learned stage in turn. Default ratios: 30, 50."""
    with needs_extra("export", "The ablation"):
        from ...bench.clips import load_clip
        from ...bench.quality.ablation import VARIANTS, ablate
    opened, clip = open_backend(CPU_BACKEND, bundle, precision), load_clip(source, frames)
    variants = variant or list(VARIANTS)
    with Status(len(variants)) as status:
        rows = ablate(clip, opened, ratio or [30, 50], variants, status.update)
    if json:
        show_json({"key_area": key_area_name(clip), "rows": [asdict(row) for row in rows]})
        return
    show_table(
        ("Variant", "Ratio", "Bytes", "PSNR", f"PSNR of {key_area_name(clip)}"),
        [
            (
                row.variant,
                f"{row.asked_ratio:g}",
                f"{row.size_bytes:,}",
                figure(row.score.psnr_db),
                figure(row.score.key_psnr_db),
            )
            for row in rows
        ],
    )


def flow(
    source: SourceArgument,
    disparity: Annotated[Path | None, typer.Option(help="The first left view's true disparity, as an image.")] = None,
    disparity_scale: Annotated[float, typer.Option(help="Its stored value for one pixel: KITTI's is 256.")] = 1.0,
    *,
    running: Running,
) -> None:
    """How well SpyNet's flow warps the right view onto the left, and its error against true disparity."""
    from ...bench.quality.flow import end_point_error_px, measure_warp

    if not disparity_scale > 0:
        raise SemlinkError(f"--disparity-scale must be above 0; got {disparity_scale:g}.")
    opened = running.open()
    require_block_codec(opened.bundle, "the SpyNet")
    pairs, spynet = open_source(source), opened.runner(opened.bundle.stages("receiver")["spynet"])
    error_px = disparity and end_point_error_px(spynet, next(iter(pairs)), disparity, disparity_scale)
    warp = measure_warp(spynet, pairs)
    if running.json:
        show_json({**asdict(warp), "end_point_error_px": error_px})
        return
    measured = counted(warp.pairs, "pair")
    show(f"{measured} at quarter size: {warp.warped_db:.2f} dB warped, {warp.unwarped_db:.2f} dB unwarped.")
    if disparity:
        show(f"End-point error: {error_px:.2f} pixels of the full view.")
