"""`eval task`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule, check_writable
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ...runtime import StereoFinder, open_finder
from ...runtime.objects.drawing import DRAWN_SCORE
from ...runtime.objects.user_finders import checked_call
from ..console import Status, figure, show, show_json, show_table
from ..options.links import CodingOption, ExpectedLossOption
from ..options.objects import FinderOption
from ..options.outputs import OverwriteOption
from ..options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption, provenance
from .ap import check_iou, warn_of_few
from .shared import Bitrates

if TYPE_CHECKING:
    from ...bench.task.scores import Estimate
    from ...bench.task.trial import TaskResult

_DETR_SURE_SCORE = 0.5


def task(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Stereo folders with label_2.")],
    ratio: Annotated[list[float] | None, typer.Option(help="Repeatable. Default: 10, 30, 50, 100, 200.")] = None,
    bitrate: Bitrates = None,
    coding: CodingOption = "auto",
    expected_loss: ExpectedLossOption = None,
    peer: Annotated[
        list[str] | None, typer.Option(help="Repeatable. Default: JPEG, 'JPEG 2000' and x265, or x264 for a bitrate.")
    ] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Only the first so many pairs of each folder.")] = None,
    iou: Annotated[float, typer.Option(help="The overlap that AP asks of a car.")] = 0.5,
    finder: FinderOption = None,
    min_score: Annotated[float, typer.Option(help="From this score up, a car counts as found.")] = DRAWN_SCORE,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A second judge, in 2D: facebook/detr-resnet-50, or its folder.")
    ] = None,
    judge_ratio: Annotated[list[float] | None, typer.Option(help="Only these for the judge. Repeatable.")] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the peers' and the judge's work for later runs.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The report: an .html file, or a folder for task.html.")] = Path(
        "task.html"
    ),
    overwrite: OverwriteOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Measure how much 3D detection survives the link. x264, x265 and JPEG get as many bytes."""
    with needs_extra("eval", "Measuring detection"):
        from ...bench.quality.rates import THIN_PEERS
        from ...bench.rate import chosen_rates
        from ...bench.task.coders import USUAL_PEERS, Coders
        from ...bench.task.report import write_report
        from ...bench.task.sets import open_sets
        from ...bench.task.trial import Judge, run_trial
    check_iou(iou)
    sets, opened = open_sets(folders, frames), open_backend(backend, bundle, precision)
    _, first = next(sets[0].runs())
    chosen = chosen_rates(opened, ratio, bitrate, coding, expected_loss)
    rates = {rate.as_ratio(first.raw_bytes_per_s): rate for rate in chosen}
    if judge_ratio and not (judge and set(judge_ratio) <= set(rates)):
        raise SemlinkError("--judge-ratio chooses among the ratios that are measured, for a --judge.")
    coders = Coders(opened, rates, peer or (THIN_PEERS if bitrate else USUAL_PEERS), cache)
    if finder is None:
        shipped = StereoFinder(bundle=bundle, backend=backend, precision=precision)
        judges = [Judge("semlink's detector", shipped, min_score)]
    else:
        judges = [Judge(finder, partial(checked_call, open_finder(finder)), min_score)]
    if judge:
        with needs_extra("train", "--judge"):
            from ...bench.task.detr import Detr
        judges.append(Judge("DETR", Detr(judge, cache), _DETR_SURE_SCORE, judge_ratio or None))
    page = out if out.suffix.lower() in (".html", ".htm") else out / "task.html"
    outputs = OutputRule(overwrite=overwrite, inputs=folders).claim(
        page, lambda place: [place, place.with_suffix(".png")]
    )
    if cache:
        check_writable(cache / "coded")
    with Status() as status:
        result = run_trial(sets, coders, judges, iou, status.update)
    with outputs:
        write_report(result, provenance(opened), outputs.place, outputs.place.with_suffix(".png"))
    page = outputs.place
    warn_of_few("Car", result.cars)
    if json:
        about = {"folders": result.folders, "cars": result.cars, "iou": iou, **provenance(opened)}
        show_json(
            {**about, "report": page, "plot": page.with_suffix(".png"), "rows": [row.as_json() for row in result.rows]}
        )
        return
    for each in judges:
        _show_verdicts(result, each.name)
    show(f"AP is for moderate cars at IoU {iou:g} and 40 points. Brackets hold 95% intervals. The report is {page}.")


def _show_verdicts(result: "TaskResult", judge: str) -> None:
    judged = [(row, row.verdicts[judge]) for row in result.rows if judge in row.verdicts]
    cars = judged[0][1].cars
    show(f"Judged by {judge}, which finds {cars.found} of {cars.labelled} moderate cars on the uncompressed pairs:")
    show_table(
        ("Coder", "Asked", "Ratio", "Key PSNR", "2D AP", "3D AP", "Found again (%)", "Depth moved (%)"),
        [
            (
                row.coder,
                str(row.rate or "-"),
                figure(row.ratio, 1),
                figure(row.quality.key_psnr_db if row.quality else None),
                *(_with_interval(verdict.moderate_ap.get(metric)) for metric in ("2d", "3d")),
                _with_interval(verdict.cars.found_again_percent),
                _with_interval(verdict.cars.depth_moved_percent, 2),
            )
            for row, verdict in judged
        ],
    )


def _with_interval(estimate: "Estimate | None", decimals: int = 1) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:.{decimals}f} [{estimate.low:.{decimals - 1}f}, {estimate.high:.{decimals - 1}f}]"
