"""A trial as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import astuple
from pathlib import Path

import jinja2
import PIL.Image

from ...runtime.values.frames import Image
from ..plots import plot_task
from .ap.precision import RECALL_SAMPLES
from .coders import SOURCE_CASE
from .scores import DRAWS, NEAR_M, SAME_CAR_IOU, Estimate, Verdict, is_moderate_car, is_sure_car
from .trial import SIZE_TOLERANCE, TaskResult, TaskRow

METRIC_NAMES = {"2d": "Left view", "right": "Right view", "bev": "Bird's-eye", "3d": "3D"}
_Reading = Callable[[TaskRow], Estimate | None]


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

    def judged(judge: str, read: Callable[[Verdict], Estimate | None]) -> _Reading:
        return lambda row: read(row.verdicts[judge]) if judge in row.verdicts else None

    def link_only(read: _Reading) -> _Reading:
        return lambda row: read(row) if row.quality else None

    def key_psnr(row: TaskRow) -> Estimate | None:
        return Estimate(*[row.quality.key_psnr_db] * 3) if row.quality and row.quality.key_psnr_db else None

    readings = {
        "Cars found again (%)": judged(first, lambda verdict: verdict.cars.found_again_percent),
        "Median movement of depth (%)": link_only(judged(first, lambda verdict: verdict.cars.depth_moved_percent)),
        "PSNR of labelled vehicles (dB)": key_psnr,
        "2D AP, moderate": judged(first, lambda verdict: verdict.moderate_ap["2d"]),
        "3D AP, moderate": judged(first, lambda verdict: verdict.moderate_ap.get("3d")),
        **{f"2D AP by {name}": judged(name, lambda verdict: verdict.moderate_ap["2d"]) for name in others},
    }
    panels: dict[str, dict[str, list[tuple[float, ...]]]] = {}
    for title, read in readings.items():
        for row in result.rows:
            if estimate := read(row):
                panels.setdefault(title, {}).setdefault(row.coder, []).append((row.ratio, *astuple(estimate)))
    return panels


def _webp_address(picture: Image) -> str:
    """Lossless, since the page is there to show what a codec did."""
    PIL.Image.fromarray(picture).save(file := io.BytesIO(), "WEBP", lossless=True)
    return _address(file.getvalue(), "webp")


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
