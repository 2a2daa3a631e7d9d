"""`train` and `teach`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.errors import needs_extra
from ..common.progress import progress
from . import options
from .console import say, show, show_json
from .eval.parts import show_agreement

_Seed = Annotated[int, Option(min=0, max=2**63 - 1)]
_Device = Annotated[str, Option(help="cpu, cuda, or auto for CUDA where present.")]
_POOR_COVER = 0.7
_NETWORKS = (
    "codec, detector, flow, concealer, restorer for predicted coding, or channel for the channel codec. "
    "tables makes a link with no learned network. "
    "For 3D boxes: proposer, describer. "
    "For sound: cvalp, vae, unet, alignment, inverter for the default vocoder, vocoder for GLA-Grad, "
    "or the evaluator, judge."
)
_DATA = (
    "A KITTI-style or left/right folder, or one of clips. Repeatable. "
    "The detector also takes YOLO's and COCO's labels. With no --teacher, videos and loose pictures are background. "
    "The restorer and the tables take videos too."
)


@dataclass(frozen=True)
class _Settings:
    steps: Annotated[int | None, Option(min=1, help="Default: as in the shipped weights' first run.")] = None
    init: Annotated[
        list[Path] | None, Option(help="A checkpoint, BasicSR's SpyNet or a ResNet-18 to start from. Repeatable.")
    ] = None
    seed: _Seed = 0
    device: _Device = "auto"
    preset: Annotated[str, Option(help="edge, or paper for the papers' networks at full size.")] = "edge"
    ratio: options.PaperRatio = None
    quantisation_aware: Annotated[
        bool, Option("--quantisation-aware", "--qat", help="Fine-tune --init, or the shipped weights, for INT8.")
    ] = False
    teacher: Annotated[
        str | None, Option(help="A detector, such as facebook/detr-resnet-50, to label for the detector or restorer.")
    ] = None
    mixer: Annotated[str | None, Option(help="The unet's: concat (default) or average.")] = None
    text_model: Annotated[str | None, Option(help="For cvalp: a name or folder. Default: google/flan-t5-base.")] = None
    vae: Annotated[str | None, Option(help="The paper preset's frozen VAE: a diffusers hub name or folder.")] = None
    overwrite: options.Overwrite = False


def train(
    network: Annotated[str, Argument(metavar="NETWORK", help=_NETWORKS)],
    data: Annotated[list[Path], Option(help=_DATA)],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    settings: _Settings,
) -> None:
    """Train a network. The same command resumes a run that was stopped."""
    with needs_extra("train", "Training"):
        from ..training.train import train as run
    smoothed: float | None = None

    def on_step(phase: str, done: int, total: int, loss: float) -> None:
        nonlocal smoothed
        smoothed = loss if smoothed is None else 0.95 * smoothed + 0.05 * loss
        progress(f"{phase}: loss {smoothed:.3f}" if done < total else "Finishing", done, total)

    try:
        out = run(network, data, out, progress=on_step, **vars(settings))
    except KeyboardInterrupt:
        say("Stopped. The same command resumes from the last save, which is made every minute.")
        raise
    show_json({"checkpoint": out, "network": network, "loss": smoothed})
    if network == "judge":
        show(f"Wrote {out}. `semlink eval sound --judge` takes it.")
    else:
        show(f"Wrote {out}. `semlink export --preset {settings.preset} --weights` makes a bundle with it.")


def teach(
    footage: Annotated[list[Path], Argument(help="Videos, bags or folders of pictures.")],
    out: Annotated[Path, Option(help="The folder to write, for `transmit --detector`.")],
    find: Annotated[list[str] | None, Option(metavar="WORDS", help="A thing to find. Repeatable.")] = None,
    labels: Annotated[
        Path | None, Option(help="Your own boxes: COCO's JSON file, or a folder of YOLO's text files.")
    ] = None,
    minutes: Annotated[float, Option(min=0, max=24 * 60, help="How long the student learns.")] = 4.0,
    frames: Annotated[int, Option(min=5, max=2000, help="How many frames the teacher labels.")] = 48,
    min_score: Annotated[
        float | None, Option(min=0.001, max=1, help="The teacher's threshold. Default: one for each word.")
    ] = None,
    from_backbone: Annotated[
        bool, Option("--from-backbone", help="Start without the shipped detector and its non-commercial terms.")
    ] = False,
    teacher: Annotated[str, Option(help="An OWL-ViT's hub name or folder.")] = "google/owlvit-base-patch32",
    seed: _Seed = 0,
    device: _Device = "auto",
    mono: options.Mono = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a small INT8 detector for whatever you name in your footage. The same command resumes a stopped run."""
    with needs_extra("teach", "Teaching"):
        from ..training.teaching.teach import Lesson
        from ..training.teaching.teach import teach as run

        lesson = Lesson(footage, find or (), labels, minutes, frames, from_backbone, teacher, min_score, seed, mono)
        try:
            result = run(lesson, out, device=device, overwrite=overwrite)
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise
    if poor := [name for name, share in result["unseen"]["covered"].items() if share < _POOR_COVER]:
        say(f"Warning: the student misses much of {', '.join(poor)}. Look at the sheet, and try more --minutes.")
    show_json(result)
    show("Labelled: " + ", ".join(f"{word} ({count} boxes)" for word, count in result["boxes"].items()) + ".")
    show(f"It learnt from {result['frames']} frames. In {result['precision'].upper()}, on those that it never saw:")
    show_agreement(result["unseen"])
    show(f"Look at {result['sheet']}. `semlink transmit --detector {out}` uses the detector.")
