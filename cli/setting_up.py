"""The small commands for setting up: `doctor`, `keygen` and `stages`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..engines.bundle.contracts import stage_contracts
from ..runtime.transport.keys import write_key
from . import options
from .console import show, show_json


def doctor(bundle: options.BundleFolder = None) -> None:
    """Show what works on this machine, and the fix for what does not. The exit status is 1 if there is a problem."""
    from ..engines.doctor import diagnose

    findings = diagnose(bundle)
    problems = sum(finding.state == "problem" for finding in findings)
    show_json({"problems": problems, "findings": findings})
    for finding in findings:
        show(f"{finding.state:8} {finding.subject}: {finding.detail}")
    if problems:
        raise Exit(1)


def keygen(file: Annotated[Path, Argument(metavar="FILE", help="It must not exist yet.")]) -> None:
    """Make a key for --key-file, readable only by you."""
    write_key(file)
    show(f"Wrote {file}. Copy it to the other end by a safe way, and give both --key-file.")


def stages(
    folder: options.BundleArgument = None,
    part: options.OnePart = None,
    preset: Annotated[str | None, Option(help="In place of a bundle: edge, paper or diff-foley.")] = None,
    bundle: options.BundleFolder = None,
) -> None:
    """Show each stage's contract. A network for `export --stage` must meet it."""
    contracts = stage_contracts(options.one_bundle(folder, bundle), part, preset)
    show_json({"stages": contracts})
    show("Tensors are channels-last, and a batch of views runs left, right, left, right. Named axes are dynamic.")
    show("A cell is 4x4 pixels, and a block 8x8.")
    for stage in contracts:
        show()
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
