"""`teach`."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import needs_extra
from .console import Status, say, show, show_json
from .eval.detector import show_agreement
from .options.outputs import OverwriteOption
from .options.shared import JsonOption, MonoOption

_POOR_COVER = 0.7


def teach(
    footage: Annotated[list[Path], typer.Argument(help="Videos, bags or folders of pictures.")],
    out: Annotated[Path, typer.Option(help="The folder to write, for `transmit --detector`.")],
    find: Annotated[list[str] | None, typer.Option(metavar="WORDS", help="A thing to find. Repeatable.")] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Your own boxes: COCO's JSON file, or a folder of YOLO's text files.")
    ] = None,
    minutes: Annotated[float, typer.Option(min=0, max=24 * 60, help="How long the student learns.")] = 4.0,
    frames: Annotated[int, typer.Option(min=5, max=2000, help="How many frames the teacher labels.")] = 48,
    min_score: Annotated[
        float | None, typer.Option(min=0.001, max=1, help="The teacher's threshold. Default: one for each word.")
    ] = None,
    from_backbone: Annotated[
        bool, typer.Option("--from-backbone", help="Start without the shipped detector and its non-commercial terms.")
    ] = False,
    teacher: Annotated[str, typer.Option(help="An OWL-ViT's hub name or folder.")] = "google/owlvit-base-patch32",
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    device: Annotated[str, typer.Option(help="cpu, cuda, or auto for CUDA where present.")] = "auto",
    mono: MonoOption = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Make a small INT8 detector for whatever you name in your footage. The same command resumes a stopped run."""
    with needs_extra("teach", "Teaching"), Status() as status:
        from ..training.teaching.teach import Lesson
        from ..training.teaching.teach import teach as run

        lesson = Lesson(footage, find or (), labels, minutes, frames, from_backbone, teacher, min_score, seed, mono)
        try:
            result = run(lesson, out, device=device, overwrite=overwrite, progress=status.update)
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise
    if poor := [name for name, share in result["unseen"]["covered"].items() if share < _POOR_COVER]:
        say(f"Warning: the student misses much of {', '.join(poor)}. Look at the sheet, and try more --minutes.")
    if json:
        show_json(result)
        return
    show("Labelled: " + ", ".join(f"{word} ({count} boxes)" for word, count in result["boxes"].items()) + ".")
    show(f"It learnt from {result['frames']} frames. In {result['precision'].upper()}, on those that it never saw:")
    show_agreement(result["unseen"])
    show(f"Look at {result['sheet']}. `semlink transmit --detector {out}` uses the detector.")
