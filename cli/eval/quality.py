"""`eval quality`."""

from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ...common.plurals import counted
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ..console import Status, show, show_json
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
from .shared import MeasuredFrames, Ratios, claimed_plot, key_area_name, show_quality


def quality(
    source: SourceArgument,
    ratio: Ratios = None,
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
    nominal = opened.bundle.preset.fixed_ratio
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
