"""What several `eval` commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.output_rule import Claim, OutputRule
from ..console import figure, show, show_table

if TYPE_CHECKING:
    from ...bench.clips import Clip
    from ...bench.quality.rates import Row

MeasuredFrames = Annotated[int, typer.Option(help="Measure the first so many pairs.")]
PlotOption = Annotated[Path, typer.Option(help="The plot: a .png file, or a folder for one of this name.")]
Ratios = Annotated[list[float] | None, typer.Option(help="Raw 24-bit bytes over bytes sent. Repeatable.")]
Bitrates = Annotated[list[str] | None, typer.Option(metavar="RATE", help="Bits a second, such as 1M. Repeatable.")]


def claimed_plot(out: Path, name: str, source: Sequence[str], *, overwrite: bool) -> Claim:
    return OutputRule(overwrite=overwrite, inputs=source).claim(out if out.suffix.lower() == ".png" else out / name)


def key_area_name(clip: "Clip") -> str:
    return "labelled vehicles" if clip.vehicles else "key areas"


def show_quality(rows: Sequence["Row"], key_area: str) -> None:
    show_table(
        ("Coder", "Bytes", "Mbit/s", "Ratio", "PSNR", "SSIM", "Key PSNR", "Key SSIM"),
        [
            (
                row.coder,
                f"{row.size_bytes:,}",
                figure(row.bitrate / 1e6),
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
