"""`stages`: what a network must take and give to stand in for one of ours."""

from dataclasses import asdict
from typing import Annotated

import typer

from ..engines.bundle.contracts import stage_contracts
from .console import show, show_json
from .options.shared import BundleArgument, BundleOption, JsonOption, PartOption, one_bundle


def stages(
    folder: BundleArgument = None,
    part: PartOption = None,
    preset: Annotated[str | None, typer.Option(help="In place of a bundle: edge, paper or diff-foley.")] = None,
    bundle: BundleOption = None,
    json: JsonOption = False,
) -> None:
    """Show each stage's contract. A network for `export --stage` must meet it."""
    contracts = stage_contracts(one_bundle(folder, bundle), part, preset)
    if json:
        show_json({"stages": list(map(asdict, contracts))})
        return
    show("Tensors are channels-last, and a batch of views runs left, right, left, right. Named axes are dynamic.")
    show("A cell is 4x4 pixels, and a block 8x8.")
    for stage in contracts:
        show("")
        show(f"{stage.name}: {stage.part}, on the {stage.side}")
        for edge, tensors in (("in ", stage.inputs), ("out", stage.outputs)):
            for tensor in tensors:
                seen = " The sample spans {:.3g} to {:.3g}.".format(*tensor.sample_range) if tensor.sample_range else ""
                show(f"  {edge} {tensor.name}: {tensor.dtype} [{', '.join(map(str, tensor.shape))}]")
                show(f"        {tensor.holds}{seen}")
        show(
            f"  Tolerance: {stage.fp32_tolerance:g} on any value in FP32; of the output's RMS, "
            f"{stage.fp16_tolerance:.0%} in FP16 and {stage.int8_tolerance:.0%} in INT8."
        )
