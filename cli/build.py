"""`build`: from a bundle to engines."""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..common.errors import SemlinkError, needs_extra
from ..engines.bundle.bundle import Bundle
from ..engines.stages import Side
from ..engines.targets import GPU_TARGETS, MAX_BATCH_PAIRS, MODULES, SHARE_OF_PEAK, TARGETS, USUAL_SIZE
from . import options
from .console import Cells, joined, show, show_filled, show_json, show_table

if TYPE_CHECKING:
    from ..engines.build.building import Build
    from ..engines.build.sizing import Sizing

_ESTIMATE = f"a roofline estimate at {SHARE_OF_PEAK:.0%} of each module's peak, and no measurement"


def build(
    target: Annotated[str, Option(help=f"{', '.join(TARGETS)}.")],
    folder: options.BundleArgument = None,
    precision: options.Precision = "auto",
    size: Annotated[
        str | None, Option(metavar="WxH", help="The view size to tune for, and on a GPU the largest allowed.")
    ] = None,
    batch: Annotated[int | None, Option(help="Likewise, the pairs a call. Default: 1, and for Triton 8.")] = None,
    side: Annotated[
        str | None, Option(help="transmitter, receiver or both. Default: a Jetson's transmitter, else both.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The folder to copy to a Jetson, or Triton's. Default: semlink-TARGET, here.")
    ] = None,
    model_format: Annotated[
        str | None, Option("--format", help="What Triton gets: onnx (default), plan, or python.")
    ] = None,
    part: options.Parts = None,
    bundle: options.BundleFolder = None,
) -> None:
    """Build a bundle's engines, and report their size. Off the board, a Jetson target writes the bundle to copy."""
    from ..engines.build import building

    parts = options.chosen_parts(options.one_bundle(folder, bundle), part)
    view, parts = None if size is None else options.parse_size(size), building.parts_to_build(parts, target, side)
    batch = batch if batch is not None else MAX_BATCH_PAIRS if target == "triton" else 1
    if target == "triton":
        with needs_extra("triton", "Writing a Triton repository"):
            from ..engines.build.triton_repository import build_repository
        out = out or Path("semlink-triton")
        build_part = partial(build_repository, out=out, model_format=model_format or "onnx")
    elif model_format:
        raise SemlinkError("--format is for --target triton.")
    else:
        build_part = partial(building.build, target=target, out=out)
    builds = {
        name: build_part(opened, precision=precision, size=view, batch=batch, side=side)
        for name, opened in parts.items()
    }
    size_text, packed = "{}x{}".format(*view or USUAL_SIZE), next(iter(builds.values())).packed
    on_board = []
    if packed:
        given = {"--precision": precision != "auto" and precision, "--size": view and size_text, "--side": side}
        given["--batch"] = batch > 1 and str(batch)
        words = [word for flag, value in given.items() if value for word in (flag, str(value))]
        copied = f"./{packed.resolve().name}"
        on_board = [
            shlex.join(["semlink", "build", copied, "--target", target, *words]),
            shlex.join(["semlink", "verify", copied]),
        ]
    about = {"target": target, "size": size_text, "batch": batch, "packed": packed}
    about |= {"repository": out} if target == "triton" else {}
    results = joined({name: _report(parts[name], built) for name, built in builds.items()})
    show_json({**about, **results, "estimate_ms_is": _ESTIMATE, "on_board": on_board})
    for name, built in builds.items():
        for_jetson = target in GPU_TARGETS and GPU_TARGETS[target].board is not None
        _show(parts[name], built, parts[name].part.own_size or f"{batch} x {size_text}", for_jetson=for_jetson)
    if packed:
        show(f"This is not a Jetson, and engines are built where they run. Copy {packed} over, and run there:")
        for command in on_board:
            show(f"  {command}")
    elif target == "triton":
        show(f"Serve it with: {shlex.join(['tritonserver', '--model-repository', str(out)])}")
    else:
        show(f"The engines are in {next(iter(parts.values())).engine_folder}.")
    if target == "rtx":
        show("They have not been run. On an RTX card, `semlink verify --backend tensorrt-rtx` checks them.")


def _by_side(bundle: Bundle, built: "Build") -> "dict[Side, Sizing]":
    from ..engines.build.sizing import summed

    return {
        side: summed([built.stages[name].sizing for name in bundle.stages(side)])
        for side in bundle.manifest.sides
        if bundle.stages(side).keys() <= built.stages.keys()
    }


def _report(bundle: Bundle, built: "Build") -> dict[str, object]:
    return {"untrained": bundle.manifest.untrained, **asdict(built), "sides": _by_side(bundle, built)}


def _show(bundle: Bundle, built: "Build", size_text: str, *, for_jetson: bool) -> None:
    rows: list[Cells] = [
        (name, stage.precision, _measured(stage.run_ms), *_cells(stage.sizing)) for name, stage in built.stages.items()
    ]
    rows += [(f"whole {side}", "", "", *_cells(sizing)) for side, sizing in _by_side(bundle, built).items()]
    show_filled(("Stage", "Precision", "Measured ms", "GMACs", "Weights MB", "Activations MB"), [r[:6] for r in rows])
    if for_jetson:
        show()
        show_table(("Estimated ms", *(module.name for module in MODULES)), [(row[0], *row[6:]) for row in rows])
    show(f"All are for {size_text}." + f" The second table is {_ESTIMATE}." * for_jetson)
    if built.fused:
        show(f"These chains of stages each run as one engine: {', '.join(built.fused)}.")
    if bundle.manifest.untrained:
        show("The weights are untrained.")


def _measured(run_ms: dict[str, float]) -> str:
    return ", ".join(f"{ms:.2f} in {precision}" for precision, ms in run_ms.items()) or "-"


def _cells(sizing: "Sizing") -> tuple[float, ...]:
    return sizing.gmacs, sizing.weights_mb, sizing.activations_mb, *sizing.estimate_ms.values()
