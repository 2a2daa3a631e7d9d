"""What one part contributes: `eval detector`, `planner`, `ablation` and `flow`."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...bench.clips import load_clip
from ...common.errors import SemlinkError, needs_extra
from ...common.plurals import counted
from ...common.progress import tracked
from ...engines.backend import CPU_BACKEND, open_backend
from ...runtime import open_detector, open_source
from ...runtime.codec.choice import require_block_codec
from ...runtime.codec.predicted.spectrum import Fit
from ...runtime.inputs.images import read_image
from .. import options
from ..console import figure, show, show_json, show_table


def detector(
    folders: Annotated[
        list[Path], Argument(metavar="FOLDER...", help="Pictures with KITTI's, YOLO's or COCO's labels.")
    ],
    running: options.Running,
    detector: options.Detector = None,
    classes: options.Classes = None,
) -> None:
    """The share of labelled pixels that a detector's boxes cover, the area that they mark, and their AP."""
    from ...training.detector.labels import in_general_classes, labelled_pictures
    from ...training.detector.scores import Agreement

    examples = []
    for folder in folders:
        if not folder.is_dir() or (own := labelled_pictures(folder)) is None:
            raise SemlinkError(f"{folder} has no label_2, labels or annotations.json to measure the detector against.")
        examples += own
    agreement = Agreement(judged := open_detector(detector, classes=classes, backend=running.open()))
    is_general = "vehicle" in judged.manifest.classes
    for each in tracked("Detecting", examples):
        image = read_image(each.picture) if isinstance(each.picture, Path) else each.picture
        agreement.add(image, in_general_classes(each.boxes) if is_general else each.boxes)
    show_json(report := agreement.report())
    show_agreement(report)


def show_agreement(report: Mapping[str, Any]) -> None:
    rows = [(name, f"{share:.1%}", figure(report["ap"][name], 1)) for name, share in report["covered"].items()]
    show_table(("Class", "Pixels covered", "AP at IoU 0.5"), rows)
    marked = f"On {counted(report['images'], 'image')}, the boxes mark {report['marked_share']:.1%} of the pixels."
    if rows:
        area, cover = report["marked_area"], report["all_covered"]
        show(f"{marked} That is {area:.2f} times the labelled area, and covers {cover:.1%} of it.")
    else:
        show(f"{marked} No label has the name of one of the detector's classes.")


def planner(
    running: options.Running,
    sources: Annotated[list[Path], Argument(help="Videos of one camera, or stereo folders, to score on.")],
    fit: Annotated[list[Path] | None, Option(help="Fit the forecasts to this footage first. Repeatable.")] = None,
) -> None:
    """How well the planner foretells bytes and error, and what the sizes that it chooses lose beside the best."""
    from ...bench.quality import sizes

    opened, samples = running.open(), {}
    for path in tracked("Coding at every size", [*(fit or ()), *sources]):
        with open_source([path], mono=path.is_file()) as pairs:
            samples[path] = sizes.measure(sizes.busiest(pair.left for pair in pairs), opened)
    constants = sizes.fitted([samples[path] for path in fit]) if fit else Fit()
    scores = {str(path): sizes.score(samples[path], constants) for path in sources}
    show_json({"constants": constants, "scores": scores})
    headings = "Footage", "Bytes missed, %", "Error missed, dB", "Size loses, dB", "At worst, dB"
    show_table(headings, [(Path(name).name, *astuple(each)) for name, each in scores.items()])
    show(f"The constants are {constants}.")


def ablation(
    source: options.Source,
    ratio: options.Ratios = None,
    frames: options.MeasuredFrames = 30,
    variant: Annotated[list[str] | None, Option(help="Only these rows, such as 'no SpyNet'. Repeatable.")] = None,
    bundle: options.BundleFolder = None,
    precision: options.Precision = "auto",
) -> None:
    """Switch off each learned stage in turn. Default ratios: 30, 50."""
    with needs_extra("export", "The ablation"):
        from ...bench.quality.ablation import VARIANTS, ablate
    opened, clip = open_backend(CPU_BACKEND, bundle, precision), load_clip(source, frames)
    rows = ablate(clip, opened, ratio or [30, 50], variant or list(VARIANTS))
    show_json({"key_area": clip.key_area_name, "rows": rows})
    lines = [(r.variant, f"{r.asked_ratio:g}", r.size_bytes, r.score.psnr_db, r.score.key_psnr_db) for r in rows]
    show_table(("Variant", "Ratio", "Bytes", "PSNR", f"PSNR of {clip.key_area_name}"), lines)


def flow(
    running: options.Running,
    source: options.Source,
    disparity: Annotated[Path | None, Option(help="The first left view's true disparity, as an image.")] = None,
    disparity_scale: Annotated[float, Option(help="Its stored value for one pixel: KITTI's is 256.")] = 1.0,
) -> None:
    """How well SpyNet's flow warps the right view onto the left, and its error against true disparity."""
    from ...bench.quality.flow import end_point_error_px, measure_warp

    if not disparity_scale > 0:
        raise SemlinkError(f"--disparity-scale must be above 0; got {disparity_scale:g}.")
    opened = running.open()
    require_block_codec(opened.bundle, "the SpyNet")
    pairs, spynet = open_source(source), opened.runner(opened.bundle.stages("receiver")["spynet"])
    error_px = disparity and end_point_error_px(spynet, next(iter(pairs)), disparity, disparity_scale)
    warp = measure_warp(spynet, pairs)
    show_json({**asdict(warp), "end_point_error_px": error_px})
    measured = counted(warp.pairs, "pair")
    show(f"{measured} at quarter size: {warp.warped_db:.2f} dB warped, {warp.unwarped_db:.2f} dB unwarped.")
    if disparity:
        show(f"End-point error: {error_px:.2f} pixels of the full view.")
