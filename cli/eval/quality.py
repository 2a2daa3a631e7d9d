"""`eval quality`."""

from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ...common.plurals import counted
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ..console import Status, show, show_json
from ..options.links import CodingOption, ExpectedLossOption
from ..options.outputs import OverwriteOption
from ..options.shared import (
    BackendOption,
    BundleOption,
    JsonOption,
    MonoOption,
    PrecisionOption,
    RegionOption,
    SourceArgument,
    parse_regions,
    provenance,
)
from .shared import Bitrates, MeasuredFrames, Ratios, claimed_plot, key_area_name, show_quality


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
    out: Annotated[Path, typer.Option(help="The plot: a .png file, or a folder for quality.png.")] = Path(
        "quality.png"
    ),
    overwrite: OverwriteOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Measure PSNR and SSIM beside x264, x265 and JPEG. All get equal bytes. Default: 10x to 200x."""
    with needs_extra("eval", "Measuring quality"):
        from ...bench.clips import load_clip
        from ...bench.peers import PEERS
        from ...bench.plots import plot_quality
        from ...bench.quality.rates import THIN_PEERS, compare_quality
        from ...bench.rate import chosen_rates
    plot = claimed_plot(out, "quality.png", source, overwrite=overwrite)
    opened, clip = open_backend(backend, bundle, precision), load_clip(source, frames, mono=mono)
    rates, peers = (
        chosen_rates(opened, ratio, bitrate, coding, expected_loss),
        peer or (THIN_PEERS if bitrate else [*PEERS]),
    )
    with Status(len(rates) * (2 + len(peers))) as status:
        rows = compare_quality(clip, opened, rates, peers, parse_regions(region), status.update)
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
