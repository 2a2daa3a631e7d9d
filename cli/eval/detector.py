"""`eval detector`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...runtime.detection.detector import open_detector
from ...runtime.inputs.images import read_image
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running
from ..options.objects import ClassesOption, DetectorOption


def detector(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Pictures with KITTI's, YOLO's or COCO's labels.")
    ],
    running: Running,
    detector: DetectorOption = None,
    classes: ClassesOption = None,
) -> None:
    """The share of labelled pixels that a detector's boxes cover, the area that they mark, and their AP."""
    from ...training.detector.kinds import in_general_classes
    from ...training.detector.labels import labelled_pictures
    from ...training.detector.scores import Agreement

    examples = []
    for folder in folders:
        if not folder.is_dir() or (own := labelled_pictures(folder)) is None:
            raise SemlinkError(f"{folder} has no label_2, labels or annotations.json to measure the detector against.")
        examples += own
    agreement = Agreement(judged := open_detector(detector, classes=classes, backend=running.open()))
    is_general = "vehicle" in judged.manifest.classes
    with Status(len(examples)) as status:
        for each in examples:
            status.update(Path(str(each.picture)).name)
            image = read_image(each.picture) if isinstance(each.picture, Path) else each.picture
            agreement.add(image, in_general_classes(each.boxes) if is_general else each.boxes)
    (show_json if running.json else show_agreement)(agreement.report())


def show_agreement(report: Mapping[str, Any]) -> None:
    rows = [(name, f"{share:.1%}", figure(report["ap"][name], 1)) for name, share in report["covered"].items()]
    show_table(("Class", "Pixels covered", "AP at IoU 0.5"), rows)
    marked = f"On {counted(report['images'], 'image')}, the boxes mark {report['marked_share']:.1%} of the pixels."
    if rows:
        area, cover = report["marked_area"], report["all_covered"]
        show(f"{marked} That is {area:.2f} times the labelled area, and covers {cover:.1%} of it.")
    else:
        show(f"{marked} No label has the name of one of the detector's classes.")
