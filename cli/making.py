"""`export` and `calibrate`: from checkpoints to a bundle."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.errors import needs_extra
from ..common.plurals import counted
from ..engines.bundle.bundle import Bundle, GraphKind
from ..engines.bundle.radio_bundle import RadioBundle
from ..engines.parts.table import open_parts
from ..runtime import StereoPair, open_source
from .console import Status, show, show_json, show_table
from .options.shared import JsonOption, PaperRatioOption, PartOption, joined, sound_pictures

if TYPE_CHECKING:
    from ..calibration.calibrate import StageReport
    from ..calibration.parts.sound import SoundCalibrationReport

_Preset = Annotated[
    str, typer.Option(help="edge, paper for the papers' networks at full size, or diff-foley for that model's sound.")
]
_WEIGHTS = {
    "link": "weights",
    "radio": "channel codec weights",
    "sound": "sound weights",
    "objects": "3D detector weights",
}
_ABOUT = {"preset", "weights_id", "untrained", "features_id", "agent_attention", "embedded_classifier", "text_model"}


def export(
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    preset: _Preset = "edge",
    part: Annotated[
        str | None,
        typer.Option(
            help="link, radio (the channel codec), sound, objects (the 3D detector), or both for link and sound. "
            "Default: all of the preset; for paper, those in --weights, else link."
        ),
    ] = None,
    ratio: PaperRatioOption = None,
    weights: Annotated[
        list[Path] | None,
        typer.Option(
            help="A checkpoint whose networks replace the shipped ones. Repeatable. For diff-foley, a folder."
        ),
    ] = None,
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Give the paper preset seeded random weights, for timing.")
    ] = False,
    detector: Annotated[Path | None, typer.Option(help="A YOLOv5, v8 or 11 ONNX file, in place of ours.")] = None,
    text_model: Annotated[
        str | None,
        typer.Option(help="The paper preset's Flan-T5: a hub name or a folder. Default: google/flan-t5-base."),
    ] = None,
    agent_attention: Annotated[
        bool, typer.Option("--agent-attention", help="Give the sound's UNet agent attention in place of softmax.")
    ] = False,
    embedded_classifier: Annotated[
        bool,
        typer.Option(
            "--embedded-classifier", help="Give diff-foley's classifier embedded video features, not raw ones."
        ),
    ] = False,
    json: JsonOption = False,
) -> None:
    """Turn checkpoints into a bundle of FP32 ONNX graphs, each checked against PyTorch and for TensorRT."""
    with needs_extra("export", "Exporting"):
        from ..export.bundling import export_parts
        from ..export.parts.sound import SoundOptions
    with Status() as status:
        differences = export_parts(
            out,
            weights or [],
            preset,
            lambda stage: status.update(f"Exporting {stage}"),
            part=part,
            ratio=ratio,
            untrained=untrained,
            detector=detector,
            sound=SoundOptions(agent_attention, embedded_classifier, text_model),
        )
    bundles = {name: open_parts(out, name)[name] for name in differences}
    if json:
        results = {
            name: {**bundle.manifest.model_dump(include=_ABOUT), "differences": differences[name]}
            for name, bundle in bundles.items()
        }
        show_json({"bundle": out, **joined(results)})
        return
    rows = [
        (stage.name, f"{differences[name][stage.name]:.2g}", f"{stage.fp32_tolerance:g}")
        for name, bundle in bundles.items()
        for stage in bundle.stages().values()
    ]
    show_table(("Stage", "Largest difference from the source", "Allowed"), rows)
    weights_ids = " and ".join(
        f"{'untrained ' * bundle.manifest.untrained}{_WEIGHTS[name]} {bundle.manifest.weights_id}"
        for name, bundle in bundles.items()
    )
    show(f"Wrote {out}, with {weights_ids}. `semlink calibrate` adds FP16 and INT8.")


def calibrate(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `semlink export`.")],
    data: Annotated[
        list[Path],
        typer.Option(
            metavar="SOURCE", help="Frames like those to be sent. Twice for two views. For sound alone, any video."
        ),
    ],
    frames: Annotated[int, typer.Option(min=1, max=300, help="How many pairs the link takes, evenly spread.")] = 24,
    part: PartOption = None,
    method: Annotated[str, typer.Option(help="How ranges are chosen: minmax, percentile or entropy.")] = "minmax",
    sensitivity: Annotated[
        bool, typer.Option("--sensitivity", help="Also report what each layer alone costs in INT8.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Add FP16 and INT8 graphs to a bundle. Layers that cost too much quality stay in a wider type."""
    from ..calibration.calibrate import calibrate as calibrate_link
    from ..calibration.calibrate import check_request
    from ..calibration.parts.objects import calibrate_objects
    from ..calibration.parts.radio import calibrate_radio
    from ..calibration.parts.sound import calibrate_sound

    parts, link, radio, sound, objects = open_parts(bundle, part), None, None, None, None
    pictures = sound_pictures(data, parts)
    for opened in parts.values():
        check_request(opened, method)
    with Status() as status:

        def progress(work: str) -> None:
            status.update(work[0].upper() + work[1:])

        pairs = _spread_pairs(data, frames, progress) if parts.keys() - {"sound"} else []
        if "link" in parts:
            link = calibrate_link(parts["link"], pairs, progress, method=method, sensitivity=sensitivity)
        if isinstance(channel_codec := parts.get("radio"), RadioBundle):
            radio = calibrate_radio(channel_codec, pairs, progress, method=method, sensitivity=sensitivity)
        if "sound" in parts:
            sound = calibrate_sound(parts["sound"], pictures, progress, method=method, sensitivity=sensitivity)
        if "objects" in parts:
            objects = calibrate_objects(parts["objects"], pairs, progress, method=method, sensitivity=sensitivity)
    if json:
        reports = {"link": link, "radio": radio, "sound": sound, "objects": objects}
        results = {
            name: report.model_dump(exclude={"stages": {"__all__": {"ranges"}}})
            | {"untrained": opened.manifest.untrained}
            for name, opened in parts.items()
            if (report := reports[name])
        }
        show_json(joined(results))
        return
    if link:
        _show_gates(link.stages, lambda name, cost: f"{cost:.2%} of pixels" if name == "detector" else f"{cost:.3f} dB")
        codec = "untrained codec" if parts["link"].manifest.untrained else "whole codec"
        used = counted(link.frames, "pair")
        show(f"Calibrated {bundle} on {used}. The {codec} loses {_by_kind(link.link_cost_db)}.")
    if radio:
        _show_gates(radio.stages, lambda name, cost: f"{cost:.3f} dB")
        codec = f"{'untrained ' * parts['radio'].manifest.untrained}channel codec"
        show(f"Calibrated {parts['radio'].folder}. The {codec} loses {_by_kind(radio.link_cost_db)}.")
    if sound:
        _show_sound(sound, parts["sound"])
    if objects:
        _show_gates(objects.stages, lambda name, cost: f"{cost:.2%} of objects")
        changes = ", ".join(f"{change:.1%} in {kind}" for kind, change in objects.change.items())
        show(f"Calibrated {parts['objects'].folder}. The objects that it finds change by {changes}.")


def _spread_pairs(data: list[Path], count: int, progress: Callable[[str], None]) -> list[StereoPair]:
    source, pairs = open_source(data), []
    stride = max(1, (source.frames or 0) // count)
    for pair in itertools.islice(source, 0, stride * count, stride):
        progress("reading frames")
        pairs.append(pair)
    return pairs


def _by_kind(costs_db: Mapping[GraphKind, float]) -> str:
    return ", ".join(f"{round(cost_db, 2) + 0:.2f} dB in {kind}" for kind, cost_db in costs_db.items())


def _show_sound(report: "SoundCalibrationReport", bundle: Bundle) -> None:
    stages = report.stages
    _show_gates(
        stages, lambda name, cost: f"{cost:.3f} dB" if stages[name].cost_is == "dB" else f"{cost:.2%} of output"
    )
    for name, stage in stages.items():
        for reason in dict.fromkeys(stage.left_out.values()):
            kinds = ", ".join(kind for kind, found in stage.left_out.items() if found == reason)
            show(f"{name} stays wider in {kinds}: {reason}.")
    sound = "untrained sound" if bundle.manifest.untrained else "sound"
    if report.cost_db:
        show(f"Calibrated {bundle.folder}. The {sound}'s log-mel changes by {_by_kind(report.cost_db)}.")
    else:
        show(f"Calibrated the {sound} in {bundle.folder} on one pass through each stage, with no sampling.")


def _show_gates(stages: "Mapping[str, StageReport]", text: Callable[[str, float], str]) -> None:
    graphs = [(name, kind, graph) for name, stage in stages.items() for kind, graph in stage.graphs.items()]
    if layers := [
        (name, layer, text(name, cost))
        for name, _, graph in graphs
        for layer, cost in sorted(graph.sensitivity.items(), key=lambda entry: -entry[1])
    ]:
        show_table(("Stage", "Layer", "Cost alone in INT8"), layers)
    show_table(
        ("Stage", "Graph", "Layers", "Kept wider", "Cost if none were", "Cost"),
        [
            (
                name,
                kind,
                str(graph.layers),
                ", ".join(graph.wider_layers) or "none",
                text(name, graph.cost_of_all_layers),
                text(name, graph.cost),
            )
            for name, kind, graph in graphs
        ],
    )
