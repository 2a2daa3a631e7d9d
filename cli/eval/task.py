"""`eval task`."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import Claim, OutputRule, check_writable
from ...engines.backend import Backend
from ...runtime import StereoFinder, open_finder
from ...runtime.detection.detector import open_detector
from ...runtime.inputs.datasets.folders import subfolder
from ...runtime.inputs.names import split_settings
from ...runtime.objects.drawing import DRAWN_SCORE
from ...runtime.objects.user_finders import checked_call
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running
from ..options.links import CodingOption, ExpectedLossOption
from ..options.objects import ClassesOption, DetectorOption, FinderOption
from ..options.outputs import OverwriteOption
from ..options.shared import MonoOption, provenance
from .ap import check_iou, warn_of_few
from .shared import Bitrates, claimed_plot

if TYPE_CHECKING:
    from ...bench.clips import Clip
    from ...bench.rate import Rate
    from ...bench.task.judge import OutsideJudge
    from ...bench.task.scores import Estimate
    from ...bench.task.trial import TaskResult

_JUDGE = "facebook/detr-resnet-50"
_UNLABELLED_FRAMES, _USUAL_BITRATE = 90, 300e3


def task(
    folders: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Stereo folders with label_2, or any one source.")
    ],
    running: Running,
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
        list[str] | None,
        typer.Option(
            metavar="DETECTOR", help=f"An outside judge. Repeatable. Without labels, the default is {_JUDGE}."
        ),
    ] = None,
    judge_classes: Annotated[str | None, typer.Option(help="What the judges look for. Default: road users.")] = None,
    judged_frames: Annotated[int, typer.Option(min=2, help="Without labels: how many frames are judged.")] = 24,
    ignore_labels: Annotated[
        bool, typer.Option("--ignore-labels", help="Take the judge's boxes on the source as the truth all the same.")
    ] = False,
    detector: DetectorOption = None,
    classes: ClassesOption = None,
    mono: MonoOption = False,
    judge_ratio: Annotated[list[float] | None, typer.Option(help="Only these for the judge. Repeatable.")] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the peers' and the judge's work for later runs.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The report: an .html file, or a folder for task.html.")] = Path(
        "task.html"
    ),
    overwrite: OverwriteOption = False,
) -> None:
    """Measure how much detection survives the link.

    With KITTI's labels, x264, x265 and JPEG get as many bytes, and cars are scored in 3D. With none, a judge's boxes on
    the source are the truth, and the result is how many times the bytes x264 needs for the same accuracy.
    """
    with needs_extra("eval", "Measuring detection"):
        from ...bench.clips import load_clip
        from ...bench.quality.rates import THIN_PEERS
        from ...bench.rate import Rate, chosen_rates
        from ...bench.task.coders import USUAL_PEERS, Coders
        from ...bench.task.judge import SURE_SCORE, OutsideJudge
        from ...bench.task.report import write_report
        from ...bench.task.sets import open_sets
        from ...bench.task.trial import Judge, run_trial
    check_iou(iou)
    opened, settings = running.open(), {"detector": detector, "classes": classes}

    def outside_judges(names: list[str], clip: "Clip") -> dict[str, OutsideJudge]:
        height, width = clip.pairs[0].left.shape[:2]
        how: dict[str, Any] = {"classes": judge_classes, "view_size": (width, height), "backend": running.backend}
        return {name: OutsideJudge(open_detector(name, **how), cache) for name in names}

    paths = [split_settings(each)[0] for each in folders]
    if ignore_labels or mono or not any(path.is_dir() and subfolder(path, "label_2") for path in paths):
        if peer or finder or judge_ratio:
            raise SemlinkError("--peer, --finder and --judge-ratio are for stereo folders with label_2.")
        plot = claimed_plot(
            out.with_suffix(".png") if _is_page(out) else out, "task.png", list(map(str, paths)), overwrite=overwrite
        )
        clip = load_clip(folders, frames or _UNLABELLED_FRAMES, mono=mono)
        thin = chosen_rates(opened, ratio, bitrate, coding, expected_loss, [Rate(bitrate=_USUAL_BITRATE)])
        _against_x264(
            clip, thin, opened, outside_judges(judge or [_JUDGE], clip), judged_frames, settings, plot, running
        )
        return
    sets = open_sets(folders, frames)
    _, first = next(sets[0].runs())
    chosen = chosen_rates(opened, ratio, bitrate, coding, expected_loss)
    rates = {rate.as_ratio(first.raw_bytes_per_s): rate for rate in chosen}
    if judge_ratio and not (judge and set(judge_ratio) <= set(rates)):
        raise SemlinkError("--judge-ratio chooses among the ratios that are measured, for a --judge.")
    coders = Coders(opened, rates, peer or (THIN_PEERS if bitrate else USUAL_PEERS), cache, **settings)
    if finder is None:
        shipped = StereoFinder(**running.keywords)
        judges = [Judge("semlink's detector", shipped, min_score)]
    else:
        judges = [Judge(finder, partial(checked_call, open_finder(finder)), min_score)]
    for name, outside in outside_judges(judge or [], first).items():
        judges.append(Judge(name, outside.cars, SURE_SCORE, judge_ratio or None))
    page = out if _is_page(out) else out / "task.html"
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
    if running.json:
        about = {"folders": result.folders, "cars": result.cars, "iou": iou, **provenance(opened)}
        show_json(
            {**about, "report": page, "plot": page.with_suffix(".png"), "rows": [row.as_json() for row in result.rows]}
        )
        return
    for each in judges:
        _show_verdicts(result, each.name)
    show(f"AP is for moderate cars at IoU {iou:g} and 40 points. Brackets hold 95% intervals. The report is {page}.")


def _is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def _against_x264(
    clip: "Clip",
    rates: list["Rate"],
    backend: Backend,
    judges: Mapping[str, "OutsideJudge"],
    judged_frames: int,
    settings: Mapping[str, Any],
    plot: Claim,
    running: Running,
) -> None:
    from ...bench.plots import plot_equivalences
    from ...bench.task.equivalence import measure_equivalence

    results, seconds = [], len(clip.pairs) / clip.fps
    with Status() as status:
        for rate in rates:
            results += measure_equivalence(clip, rate, backend, judges, judged_frames, status.update, **settings)
    with plot:
        plot_equivalences(results, seconds, plot.place)
    if running.json:
        show_json({**provenance(backend), "plot": plot.place, "rows": list(map(asdict, results))})
        return
    show_table(
        ("Judge", "Asked", "Sent, kbit/s", "True boxes", "semlink's AP", "Times the bytes that x264 needs"),
        [
            (
                each.judge,
                each.rate,
                figure(8 * each.semlink.size_bytes / seconds / 1e3, 0),
                str(each.true_boxes),
                _with_interval(each.semlink.ap),
                "{} [{}, {}]".format(*map(each.in_words, astuple(each.times_the_bytes))),
            )
            for each in results
        ],
    )
    show(f"The truth is each judge's sure boxes on the source. Brackets hold 95% intervals. The plot is {plot.place}.")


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
