"""`eval loss`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ..console import Status, figure, show, show_json, show_table
from ..options.outputs import OverwriteOption
from ..options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption, SourceArgument, provenance
from .shared import MeasuredFrames, claimed_plot, key_area_name


def loss(
    source: SourceArgument,
    ratio: Annotated[float, typer.Option()] = 30.0,
    losses: Annotated[list[float] | None, typer.Option("--loss", help="A share of packets. Repeatable.")] = None,
    burst: Annotated[list[int] | None, typer.Option(min=1, help="Packets lost at a time. Repeatable.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many times each loss is drawn.")] = 3,
    frames: MeasuredFrames = 30,
    coder: Annotated[list[str] | None, typer.Option(help="Only these rows, such as x265. Repeatable.")] = None,
    out: Annotated[Path, typer.Option(help="The plot: a .png file, or a folder for loss.png.")] = Path("loss.png"),
    overwrite: OverwriteOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """PSNR when packets are lost, beside x265. Default: up to 30%, at random and in bursts of 4."""
    with needs_extra("eval", "Measuring loss"):
        from ...bench.clips import load_clip
        from ...bench.loss.trial import CODERS, compare_under_loss
        from ...bench.plots import plot_loss
    plot = claimed_plot(out, "loss.png", source, overwrite=overwrite)
    opened, clip = open_backend(backend, bundle, precision), load_clip(source, frames)
    losses, bursts, coders = losses or [0, 0.03, 0.1, 0.2, 0.3], burst or [1, 4], coder or CODERS
    with Status(len(losses) * len(bursts) * len(coders)) as status:
        rows = compare_under_loss(clip, opened, ratio, losses, bursts, seeds, coders, status.update)
    with plot:
        plot_loss(rows, key_area_name(clip), plot.place)
    if json:
        about = {"frames": len(clip.pairs), "seeds": seeds, **provenance(opened), "key_area": key_area_name(clip)}
        show_json({**about, "plot": plot.place, "rows": list(map(asdict, rows))})
        return
    show_table(
        ("Coder", "Lost", "Burst", "Bytes", "Delivered", "PSNR", "Key PSNR", "Worst PSNR"),
        [
            (
                row.coder,
                f"{row.loss:.0%}",
                str(row.burst),
                f"{row.size_bytes:,}",
                f"{row.delivered:.0%}",
                *map(figure, (row.psnr_db, row.key_psnr_db, row.worst_psnr_db)),
            )
            for row in rows
        ],
    )
    show(f"PSNR is RGB, in dB. Key figures are for the left view's {key_area_name(clip)}. The plot is {plot.place}.")
