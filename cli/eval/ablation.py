"""`eval ablation`."""

from dataclasses import asdict
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ...engines.backend import CPU_BACKEND, open_backend
from ..console import Status, figure, show_json, show_table
from ..options.shared import BundleOption, JsonOption, PrecisionOption, SourceArgument
from .shared import MeasuredFrames, Ratios, key_area_name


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
