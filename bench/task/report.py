"""A trial as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

import jinja2
import PIL.Image

from ...runtime.values.frames import Image
from ..plots import plot_task
from .ap.precision import RECALL_SAMPLES
from .scores import DRAWS, NEAR_M, SAME_CAR_IOU, Estimate, is_moderate_car, is_sure_car
from .trial import SIZE_TOLERANCE, SOURCE_CASE, TaskResult, TaskRow

METRIC_NAMES = {"2d": "Left view", "right": "Right view", "bev": "Bird's-eye", "3d": "3D"}


def write_report(result: TaskResult, about: Mapping[str, object], page: Path, plot: Path) -> None:
    """`about` says what it was measured on. The page holds the plot too."""
    ratios = sorted({row.asked_ratio for row in result.rows[1:]})
    curves = plot_task(_panels(result), ratios)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"webp": _webp_address}
    templates.tests |= {"moderate_car": is_moderate_car, "sure_car": is_sure_car}
    text = templates.get_template("report.html").render(
        result=result,
        about=about,
        ratios=ratios,
        curves=_address(curves, "png"),
        metric_names=METRIC_NAMES,
        source_case=SOURCE_CASE,
        draws=DRAWS,
        near_m=NEAR_M,
        same_car_iou=SAME_CAR_IOU,
        size_tolerance=SIZE_TOLERANCE,
        recall_samples=RECALL_SAMPLES,
    )
    page.write_text(text, "utf-8", errors="backslashreplace")
    plot.write_bytes(curves)


def _panels(result: TaskResult) -> dict[str, dict[str, list[tuple[float, ...]]]]:
    first, *others = (judge.name for judge in result.judges)

    def readings(row: TaskRow) -> dict[str, Estimate | None]:
        cars, key_db = row.verdicts[first].cars, row.quality.key_psnr_db if row.quality else None
        return {
            "Cars found again (%)": cars.found_again_percent,
            "Median movement of depth (%)": cars.depth_moved_percent if row.quality else None,
            "PSNR of labelled vehicles (dB)": Estimate(key_db, key_db, key_db) if key_db else None,
            "2D AP, moderate": row.verdicts[first].moderate_ap["2d"],
            "3D AP, moderate": row.verdicts[first].moderate_ap.get("3d"),
            **{f"2D AP by {name}": row.verdicts[name].moderate_ap["2d"] for name in others if name in row.verdicts},
        }

    # Every judge sits at the source, which is the first row.
    panels: dict[str, dict[str, list[tuple[float, ...]]]] = {title: {} for title in readings(result.rows[0])}
    for row in result.rows:
        for title, estimate in readings(row).items():
            if estimate:
                panels[title].setdefault(row.coder, []).append((row.ratio, *astuple(estimate)))
    return {title: panel for title, panel in panels.items() if panel}


def _webp_address(picture: Image) -> str:
    """Lossless, since the page is there to show what a codec did."""
    PIL.Image.fromarray(picture).save(file := io.BytesIO(), "WEBP", lossless=True)
    return _address(file.getvalue(), "webp")


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
