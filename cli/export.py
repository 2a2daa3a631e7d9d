"""`export`: from checkpoints to a bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from ..common.errors import SemlinkError, needs_extra
from ..engines.bundle.bundle import Bundle, terms_text
from ..engines.parts.table import PARTS
from . import options
from .console import joined, show, show_json, show_table

_ABOUT = {"preset", "weights_id", "untrained", "non_commercial", "user_stages"}
_ABOUT_SOUND = {"features_id", "agent_attention", "embedded_classifier", "text_model"}


@dataclass(frozen=True)
class _Asked:
    """The options that go to the export as they are."""

    part: Annotated[
        list[str] | None,
        Option(help=f"{options.PART_CHOICES}. Repeatable. Default: all; for paper, those in --weights, else link."),
    ] = None
    ratio: options.PaperRatio = None
    standalone: Annotated[
        bool, Option("--standalone", help="Put the weights in every graph, so that other ONNX tools open it.")
    ] = False
    untrained: Annotated[
        bool, Option("--untrained", help="Give the paper preset seeded random weights, for timing.")
    ] = False
    detector: Annotated[str | None, Option(help="An ONNX file or a Hugging Face model, in place of ours.")] = None
    text_model: Annotated[
        str | None, Option(help="The paper preset's Flan-T5: a hub name or a folder. Default: google/flan-t5-base.")
    ] = None
    agent_attention: Annotated[
        bool, Option("--agent-attention", help="Give the sound's UNet agent attention in place of softmax.")
    ] = False
    embedded_classifier: Annotated[
        bool,
        Option("--embedded-classifier", help="Give diff-foley's classifier embedded video features, not raw ones."),
    ] = False


def export(
    out: Annotated[Path, Option(help="The bundle's folder.")],
    preset: Annotated[
        str, Option(help="edge, paper for the papers' networks at full size, or diff-foley for that model's sound.")
    ] = "edge",
    weights: Annotated[
        list[Path] | None,
        Option(
            help="A checkpoint whose networks replace the shipped ones, or a plain state dict for paper or --stage. "
            "Repeatable. For diff-foley, a folder."
        ),
    ] = None,
    stage: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=FILE",
            help="Your own network for a stage that `semlink stages` lists: FILE.onnx, or FILE.py:NAME for a PyTorch "
            "module, whose state dict --weights gives. That file's code is run. Repeatable.",
        ),
    ] = None,
    *,
    asked: _Asked,
) -> None:
    """Turn checkpoints into a bundle of FP32 ONNX graphs. Each is checked against PyTorch and for TensorRT."""
    with needs_extra("export", "Exporting"):
        from ..export.bundling import export_parts
    stages = _parse_stages(stage or [])
    differences = export_parts(out, weights or [], preset, stages=stages, **vars(asked))
    bundles = {name: Bundle.open(out, PARTS[name]) for name in differences}
    results = {
        name: {**bundle.manifest.model_dump(include=_ABOUT | _ABOUT_SOUND), "differences": differences[name]}
        for name, bundle in bundles.items()
    }
    show_json({"bundle": out, **joined(results)})
    rows = [
        (stage.name, f"{differences[name][stage.name]:.2g}", f"{stage.fp32_tolerance:g}")
        for name, bundle in bundles.items()
        for stage in bundle.stages().values()
    ]
    show_table(("Stage", "Largest difference from the source", "Allowed"), rows)
    weights_ids = " and ".join(
        f"{'untrained ' * bundle.manifest.untrained}{bundle.part.title} weights {bundle.manifest.weights_id}"
        for bundle in bundles.values()
    )
    show(f"Wrote {out}, with {weights_ids}. `semlink calibrate` adds FP16 and INT8.")
    show(terms_text(bundles.values()))


def _parse_stages(texts: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for text in texts:
        name, _, file = map(str.strip, text.partition("="))
        if not (name and file) or name in files:
            raise SemlinkError(f"Give each --stage once, as NAME=FILE.onnx or NAME=FILE.py:CLASS; got {text!r}.")
        files[name] = file
    return files
