"""`eval`: the commands behind every published figure."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import Claim, OutputRule
from ...common.plurals import counted
from ...engines.backend import CPU_BACKEND, DEFAULT_BACKEND, open_backend
from ...runtime import open_source
from ..console import Status, figure, show, show_json, show_table
from ..options.outputs import OverwriteOption
from ..options.shared import (
    BackendOption,
    BundleOption,
    JsonOption,
    PrecisionOption,
    RegionOption,
    SourceArgument,
    parse_regions,
    provenance,
)

if TYPE_CHECKING:
    from ...bench.clips import Clip
    from ...bench.quality.rates import Row

app = typer.Typer(help="Measure quality and speed.", no_args_is_help=True)

MeasuredFrames = Annotated[int, typer.Option(help="Measure the first so many pairs.")]
_Ratios = Annotated[list[float] | None, typer.Option(help="Repeatable.")]


def claimed_plot(out: Path, name: str, source: Sequence[str], *, overwrite: bool) -> Claim:
    return OutputRule(overwrite=overwrite, inputs=source).claim(out if out.suffix.lower() == ".png" else out / name)


def key_area_name(clip: "Clip") -> str:
    return "labelled vehicles" if clip.vehicles else "key areas"


def show_quality(rows: Sequence["Row"], key_area: str) -> None:
    show_table(
        ("Coder", "Bytes", "Ratio", "PSNR", "SSIM", "Key PSNR", "Key SSIM"),
        [
            (
                row.coder,
                f"{row.size_bytes:,}",
                figure(row.ratio, 1),
                figure(row.score.psnr_db),
                figure(row.score.ssim, 3),
                figure(row.score.key_psnr_db),
                figure(row.score.key_ssim, 3),
            )
            for row in rows
        ],
    )
    show(f"PSNR is RGB, in dB. Key figures are for the left view's {key_area}.")


@app.command()
def quality(
    source: SourceArgument,
    ratio: _Ratios = None,
    frames: MeasuredFrames = 30,
    peer: Annotated[list[str] | None, typer.Option(help="Only these peers, such as x265. Repeatable.")] = None,
    region: RegionOption = None,
    out: Annotated[Path, typer.Option(help="The plot: a .png file, or a folder for quality.png.")] = Path(
        "quality.png"
    ),
    overwrite: OverwriteOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Real bytes against PSNR and SSIM, beside JPEG, JPEG 2000, x264 and x265. Default ratios: 10, 30, 50, 100, 200."""
    with needs_extra("eval", "Measuring quality"):
        from ...bench.clips import load_clip
        from ...bench.peers import PEERS
        from ...bench.plots import plot_quality
        from ...bench.quality.rates import compare_quality
    plot = claimed_plot(out, "quality.png", source, overwrite=overwrite)
    opened, clip = open_backend(backend, bundle, precision), load_clip(source, frames)
    nominal = opened.bundle.preset.paper_ratio
    ratios, peers = ratio or ([nominal] if nominal else [10, 30, 50, 100, 200]), peer or list(PEERS)
    with Status(len(ratios) * (1 + len(peers))) as status:
        rows = compare_quality(clip, opened, ratios, peers, parse_regions(region), status.update)
    with plot:
        plot_quality(rows, key_area_name(clip), plot.place)
    if json:
        about = {"frames": len(clip.pairs), **provenance(opened)}
        show_json(
            {**about, "key_area": key_area_name(clip), "plot": plot.place, "rows": [row.as_json() for row in rows]}
        )
    else:
        show_quality(rows, key_area_name(clip))
        show(f"{counted(len(clip.pairs), 'pair')} on {opened.name} {opened.precision}. The plot is {plot.place}.")


@app.command()
def ablation(
    source: SourceArgument,
    ratio: _Ratios = None,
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


@app.command()
def detector(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="KITTI-style folders with label_2.")],
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """The share of labelled pixels that the detector's boxes cover, and the area that they mark."""
    from ...bench.quality.coverage import measure_coverage

    with Status() as status:
        coverage = measure_coverage(folders, open_backend(backend, bundle, precision), status.update)
    if json:
        show_json(asdict(coverage))
        return
    show_table(("Class", "Pixels covered"), [(label, f"{share:.1%}") for label, share in coverage.covered.items()])
    images = counted(coverage.images, "image")
    show(f"On {images}, the boxes mark {figure(coverage.marked_area)} times the labelled area.")


@app.command()
def flow(
    source: SourceArgument,
    disparity: Annotated[Path | None, typer.Option(help="The first left view's true disparity, as an image.")] = None,
    disparity_scale: Annotated[float, typer.Option(help="Its stored value for one pixel: KITTI's is 256.")] = 1.0,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """How well SpyNet's flow warps the right view onto the left, and its error against true disparity."""
    from ...bench.quality.flow import end_point_error_px, measure_warp

    if not disparity_scale > 0:
        raise SemlinkError(f"--disparity-scale must be above 0; got {disparity_scale:g}.")
    opened = open_backend(backend, bundle, precision)
    if opened.bundle.preset.paper_ratio:
        raise SemlinkError("This measures the SpyNet of `edge`, which works on thumbnails. Give an `edge` bundle.")
    pairs, spynet = open_source(source), opened.runner(opened.bundle.stages("receiver")["spynet"])
    error_px = disparity and end_point_error_px(spynet, next(iter(pairs)), disparity, disparity_scale)
    warp = measure_warp(spynet, pairs)
    if json:
        show_json({**asdict(warp), "end_point_error_px": error_px})
        return
    measured = counted(warp.pairs, "pair")
    show(f"{measured} at quarter size: {warp.warped_db:.2f} dB warped, {warp.unwarped_db:.2f} dB unwarped.")
    if disparity:
        show(f"End-point error: {error_px:.2f} pixels of the full view.")


@app.command()
def speed(
    source: SourceArgument,
    ratio: Annotated[float, typer.Option()] = 30.0,
    frames: MeasuredFrames = 30,
    rounds: Annotated[int, typer.Option(min=1, help="How many times each coder plays the clip.")] = 3,
    bundle: BundleOption = None,
    json: JsonOption = False,
) -> None:
    """Median milliseconds a pair for INT8, FP32, PyTorch eager and x265, in one run."""
    with needs_extra("eval", "Measuring speed"):
        from ...bench.clips import load_clip
        from ...bench.speed import measure_speed
    paths = ((CPU_BACKEND, "int8"), (CPU_BACKEND, "fp32"), ("torch", "fp32"))
    backends = [open_backend(name, bundle, precision) for name, precision in paths]
    with Status((rounds + 1) * (len(backends) + 1)) as status:
        times = measure_speed(load_clip(source, frames), backends, ratio, rounds, status.update)
    if json:
        show_json(times)
        return
    names = ("transmitter_ms", "transmitter_networks_ms", "receiver_ms", "receiver_networks_ms")
    show_table(
        ("Coder", "Transmitter", "in networks", "Receiver", "in networks"),
        [(coder, *(figure(figures.get(name), 1) for name in names)) for coder, figures in times.items()],
    )
