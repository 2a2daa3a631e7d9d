"""`eval flow`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ...runtime import open_source
from ..console import show, show_json
from ..options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption, SourceArgument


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
    if not opened.bundle.preset.has_rate_control:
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
