"""How well objects are found: `eval task` and `eval ap`."""

from collections.abc import Mapping
from dataclasses import astuple
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ...bench.clips import Clip, load_clip
from ...bench.quality.rates import THIN_PEERS
from ...bench.rate import Rate, chosen_rates
from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule, check_writable
from ...common.plurals import counted
from ...common.progress import progress
from ...runtime import StereoFinder, open_detector, open_finder
from ...runtime.inputs.datasets.folders import subfolder
from ...runtime.inputs.names import split_settings
from ...runtime.objects.drawing import DRAWN_SCORE
from ...runtime.objects.user_finders import checked_call
from .. import options
from ..console import figure, provenance, say, show, show_json, show_table

if TYPE_CHECKING:
    from ...bench.task.equivalence import Equivalence
    from ...bench.task.scores import Estimate
    from ...bench.task.trial import TaskResult

_JUDGE = "facebook/detr-resnet-50"
_UNLABELLED_FRAMES, _USUAL_BITRATE = 90, 300e3
_METRIC_NAMES = {"2d": "2D", "bev": "Bird's-eye", "3d": "3D"}


class Missing(str, Enum):
    refuse = "refuse"
    empty = "empty"
    skip = "skip"


def task(
    running: options.Running,
    folders: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="Stereo folders with label_2, or any one source.")
    ],
    ratio: Annotated[list[float] | None, Option(help="Repeatable. Default: 10, 30, 50, 100, 200.")] = None,
    bitrate: options.Bitrates = None,
    coding: options.Coding = "auto",
    expected_loss: options.ExpectedLoss = None,
    peer: Annotated[
        list[str] | None, Option(help="Repeatable. Default: JPEG, 'JPEG 2000' and x265, or x264 for a bitrate.")
    ] = None,
    frames: Annotated[int | None, Option(min=1, help="Only the first so many pairs of each folder.")] = None,
    iou: Annotated[float, Option(help="The overlap that AP asks of a car.")] = 0.5,
    finder: options.Finder = None,
    min_score: Annotated[float, Option(help="From this score up, a car counts as found.")] = DRAWN_SCORE,
    judge: Annotated[
        list[str] | None,
        Option(metavar="DETECTOR", help=f"An outside judge. Repeatable. Without labels, the default is {_JUDGE}."),
    ] = None,
    judge_classes: Annotated[str | None, Option(help="What the judges look for. Default: road users.")] = None,
    judged_frames: Annotated[int, Option(min=2, help="Without labels: how many frames are judged.")] = 24,
    ignore_labels: Annotated[
        bool, Option("--ignore-labels", help="Take the judge's boxes on the source as the truth all the same.")
    ] = False,
    detector: options.Detector = None,
    classes: options.Classes = None,
    mono: options.Mono = False,
    judge_ratio: Annotated[list[float] | None, Option(help="Only these for the judge. Repeatable.")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the peers' and the judge's work for later runs.")
    ] = None,
    out: Annotated[Path, Option(help="The report: an .html file, or a folder for task.html.")] = Path("task.html"),
    overwrite: options.Overwrite = False,
) -> None:
    """Measure how much detection survives the link.

    With KITTI's labels, x264, x265 and JPEG get as many bytes, and cars are scored in 3D. With none, a judge's boxes on
    the source are the truth, and the result is how many times the bytes x264 needs for the same accuracy.
    """
    with needs_extra("eval", "Measuring detection"):
        from ...bench.plots import plot_equivalences
        from ...bench.task.cached import SURE_SCORE, OutsideJudge
        from ...bench.task.equivalence import measure_equivalence
        from ...bench.task.report import write_report
        from ...bench.task.sets import open_sets
        from ...bench.task.trial import USUAL_PEERS, Coders, Judge, run_trial
    _check_iou(iou)
    opened, settings = running.open(), {"detector": detector, "classes": classes}

    def outside_judges(names: list[str], clip: Clip) -> dict[str, OutsideJudge]:
        height, width = clip.pairs[0].left.shape[:2]
        how: dict[str, Any] = {"classes": judge_classes, "view_size": (width, height), "backend": running.backend}
        return {name: OutsideJudge(open_detector(name, **how), cache) for name in names}

    paths, is_page = [split_settings(each)[0] for each in folders], out.suffix.lower() in (".html", ".htm")
    if ignore_labels or mono or not any(path.is_dir() and subfolder(path, "label_2") for path in paths):
        if peer or finder or judge_ratio:
            raise SemlinkError("--peer, --finder and --judge-ratio are for stereo folders with label_2.")
        plot = options.claimed_plot(out.with_suffix(".png") if is_page else out, "task.png", paths, overwrite=overwrite)
        clip = load_clip(folders, frames or _UNLABELLED_FRAMES, mono=mono)
        thin = chosen_rates(opened, ratio, bitrate, coding, expected_loss, [Rate(bitrate=_USUAL_BITRATE)])
        outside, rows, seconds = outside_judges(judge or [_JUDGE], clip), [], len(clip.pairs) / clip.fps
        for rate in thin:
            rows += measure_equivalence(clip, rate, opened, outside, judged_frames, **settings)
        with plot:
            plot_equivalences(rows, seconds, plot.place)
        show_json({**provenance(opened), "plot": plot.place, "rows": rows})
        _show_equivalences(rows, seconds, plot.place)
        return
    sets = open_sets(folders, frames)
    _, first = next(sets[0].runs())
    chosen = chosen_rates(opened, ratio, bitrate, coding, expected_loss)
    rates = {rate.as_ratio(first.raw_bytes_per_s): rate for rate in chosen}
    if judge_ratio and not (judge and set(judge_ratio) <= set(rates)):
        raise SemlinkError("--judge-ratio chooses among the ratios that are measured, for a --judge.")
    coders = Coders(opened, rates, peer or (THIN_PEERS if bitrate else USUAL_PEERS), cache, **settings)
    if finder is None:
        judges = [Judge("semlink's detector", StereoFinder(**running.keywords), min_score)]
    else:
        judges = [Judge(finder, partial(checked_call, open_finder(finder)), min_score)]
    for name, other in outside_judges(judge or [], first).items():
        judges.append(Judge(name, other.cars, SURE_SCORE, judge_ratio or None))
    rule = OutputRule(overwrite=overwrite, inputs=folders)
    outputs = rule.claim(out if is_page else out / "task.html", lambda place: [place, place.with_suffix(".png")])
    if cache:
        check_writable(cache / "coded")
    result = run_trial(sets, coders, judges, iou)
    with outputs:
        write_report(result, provenance(opened), outputs.place, outputs.place.with_suffix(".png"))
    page = outputs.place
    _warn_of_few("Car", result.cars)
    about = {"folders": result.folders, "cars": result.cars, "iou": iou, **provenance(opened)}
    files = {"report": page, "plot": page.with_suffix(".png")}
    show_json({**about, **files, "rows": [row.as_json() for row in result.rows]})
    for each in judges:
        _show_verdicts(result, each.name)
    show(f"AP is for moderate cars at IoU {iou:g} and 40 points. Brackets hold 95% intervals. The report is {page}.")


def _show_equivalences(rows: list["Equivalence"], seconds: float, plot: Path) -> None:
    lines = []
    for row in rows:
        sent_kbps = figure(8 * row.semlink.size_bytes / seconds / 1e3, 0)
        times = "{} [{}, {}]".format(*map(row.in_words, astuple(row.times_the_bytes)))
        lines.append((row.judge, row.rate, sent_kbps, row.true_boxes, _with_interval(row.semlink.ap), times))
    headings = "Judge", "Asked", "Sent, kbit/s", "True boxes", "semlink's AP", "Times the bytes that x264 needs"
    show_table(headings, lines)
    show(f"The truth is each judge's sure boxes on the source. Brackets hold 95% intervals. The plot is {plot}.")


def _show_verdicts(result: "TaskResult", judge: str) -> None:
    cars, lines = result.rows[0].verdicts[judge].cars, []
    show(f"Judged by {judge}, which finds {cars.found} of {cars.labelled} moderate cars on the uncompressed pairs:")
    for row in result.rows:
        if verdict := row.verdicts.get(judge):
            key_db = row.quality.key_psnr_db if row.quality else None
            coded = row.coder, str(row.rate or "-"), figure(row.ratio, 1), key_db
            found = verdict.moderate_ap.get("2d"), verdict.moderate_ap.get("3d"), verdict.cars.found_again_percent
            lines.append((*coded, *map(_with_interval, found), _with_interval(verdict.cars.depth_moved_percent, 2)))
    show_table(("Coder", "Asked", "Ratio", "Key PSNR", "2D AP", "3D AP", "Found again (%)", "Depth moved (%)"), lines)


def _with_interval(estimate: "Estimate | None", decimals: int = 1) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:.{decimals}f} [{estimate.low:.{decimals - 1}f}, {estimate.high:.{decimals - 1}f}]"


def ap(
    labels: Annotated[Path, Option(metavar="DIR", help="KITTI label files, or a folder with label_2.")],
    predictions: Annotated[Path, Option(metavar="DIR", help="KITTI result files, with the same names.")],
    iou: Annotated[float, Option(help="The overlap that a car needs.")] = 0.7,
    person_iou: Annotated[float, Option(help="The overlap that a pedestrian or a cyclist needs.")] = 0.5,
    missing: Annotated[Missing, Option(help="For a labelled frame with no result file.")] = Missing.refuse,
    in_order: Annotated[bool, Option("--in-order", help="Pair the files by their order, not by name.")] = False,
) -> None:
    """Score boxes as KITTI does. It gives 2D, bird's-eye and 3D average precision, at 40 and 11 recall points."""
    from ...bench.task.ap.files import paired_files, read_frames
    from ...bench.task.ap.precision import curves, summary

    _check_iou(iou)
    _check_iou(person_iou, "--person-iou")
    files = paired_files(labels, predictions, missing=missing.value, in_order=in_order)
    frames = read_frames(files)
    predicted = {each.kind for _, found in frames for each in found}
    ious = {"Car": iou} | {kind: person_iou for kind in ("Pedestrian", "Cyclist") if kind.lower() in predicted}
    progress("Matching")
    matched = {kind: curves(frames, kind.lower(), needed) for kind, needed in ious.items()}
    for kind, own in matched.items():
        _warn_of_few(kind, {name: int(curve.objects.sum()) for name, curve in own["2d"].items()})
    result = {kind: summary(own) for kind, own in matched.items()}
    show_json(result)
    lines = [
        (kind, f"{ious[kind]:g}", _METRIC_NAMES[metric], *figures["r40"], *figures["r11"])
        for kind, own in result.items()
        for metric, figures in own.items()
    ]
    headings = [heading for points in (40, 11) for heading in (f"Easy, {points} points", "Moderate", "Hard")]
    show_table(("Class", "IoU", "Metric", *headings), lines)
    show(f"AP in percent, on {counted(len(frames), 'frame')}. A dash means that there is no such label to find.")


def _check_iou(iou: float, option: str = "--iou") -> None:
    if not 0 < iou < 1:
        raise SemlinkError(f"{option} must be above 0 and below 1, such as 0.7; got {iou:g}.")


def _warn_of_few(kind: str, counts: Mapping[str, int]) -> None:
    from ...bench.task.ap.precision import RECALL_SAMPLES

    if few := [f"{count} {name}" for name, count in counts.items() if 0 < count < RECALL_SAMPLES]:
        say(
            f"Warning: there are few {kind} labels ({', '.join(few)}). With fewer than {RECALL_SAMPLES}, "
            "KITTI's AP stays below 100 even for a perfect detector."
        )
