"""`train`."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import needs_extra
from .console import Status, say, show, show_json
from .options.outputs import OverwriteOption
from .options.shared import JsonOption, PaperRatioOption

_NETWORKS = (
    "codec, detector, flow, concealer, restorer for predicted coding, or channel for the channel codec. "
    "For 3D boxes: proposer, describer. "
    "For sound: cvalp, vae, unet, alignment, inverter for the default vocoder, vocoder for GLA-Grad, "
    "or the evaluator, judge."
)
_DATA = (
    "A KITTI-style or left/right folder, or one of clips. Repeatable. "
    "The detector also takes YOLO's and COCO's labels. With no --teacher, videos and loose pictures are background. "
    "The restorer takes videos too."
)


def train(
    network: Annotated[str, typer.Argument(metavar="NETWORK", help=_NETWORKS)],
    data: Annotated[list[Path], typer.Option(help=_DATA)],
    out: Annotated[Path, typer.Option(help="The checkpoint to write.")],
    steps: Annotated[int | None, typer.Option(min=1, help="Default: as in the shipped weights' first run.")] = None,
    init: Annotated[
        list[Path] | None, typer.Option(help="A checkpoint, BasicSR's SpyNet or a ResNet-18 to start from. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    device: Annotated[str, typer.Option(help="cpu, cuda, or auto for CUDA where present.")] = "auto",
    preset: Annotated[str, typer.Option(help="edge, or paper for the papers' networks at full size.")] = "edge",
    ratio: PaperRatioOption = None,
    quantisation_aware: Annotated[
        bool, typer.Option("--quantisation-aware", "--qat", help="Fine-tune --init, or the shipped weights, for INT8.")
    ] = False,
    teacher: Annotated[
        str | None, typer.Option(help="For the detector: one that labels the rest, such as facebook/detr-resnet-50.")
    ] = None,
    mixer: Annotated[str | None, typer.Option(help="The unet's: concat (default) or average.")] = None,
    text_model: Annotated[
        str | None, typer.Option(help="For cvalp, a hub name or folder. Default: google/flan-t5-base.")
    ] = None,
    vae: Annotated[
        str | None, typer.Option(help="The paper preset's frozen VAE: a diffusers hub name or folder.")
    ] = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Train a network. The same command resumes a run that was stopped."""
    with needs_extra("train", "Training"):
        from ..training.sound.train import SoundOptions
        from ..training.train import train as run
    smoothed: list[float] = []
    with Status() as status:

        def progress(phase: str, done: int, total: int, loss: float) -> None:
            smoothed[:] = [0.95 * smoothed[0] + 0.05 * loss if smoothed else loss]
            status.update(f"{phase}: loss {smoothed[0]:.3f}" if done < total else "Finishing", done, total)

        try:
            out = run(
                network,
                data,
                out,
                steps=steps,
                init=init or [],
                seed=seed,
                device=device,
                preset=preset,
                ratio=ratio,
                quantisation_aware=quantisation_aware,
                teacher=teacher,
                overwrite=overwrite,
                progress=progress,
                sound=SoundOptions(mixer, text_model, vae),
                preparing=status.update,
            )
        except KeyboardInterrupt:
            say("Stopped. The same command resumes from the last save, which is made every minute.")
            raise
    if json:
        show_json({"checkpoint": out, "network": network, "loss": smoothed[0] if smoothed else None})
    elif network == "judge":
        show(f"Wrote {out}. `semlink eval sound --judge` takes it.")
    else:
        show(f"Wrote {out}. `semlink export --preset {preset} --weights` makes a bundle with it.")
