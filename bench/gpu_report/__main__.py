"""`make gpu-report`: check and time semlink on whatever GPU this machine has. Run it in a checkout, with pytest."""

import json
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.files import staged
from ...engines.doctor import hardware, package_versions
from .run import Outcome, run_steps, what_is_lacking, write_pairs
from .steps import gpu_steps, rehearsal_steps

NOTHING_RAN = 3


def main(
    out: Annotated[Path, typer.Option(help="The JSON file to write.")] = Path("gpu-report.json"),
    minutes: Annotated[float, typer.Option(min=0, help="Steps that find no time left are skipped.")] = 7.7,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Use the CPU and test doubles for a GPU.")] = False,
) -> None:
    """The exit status is 1 if a step failed, and 3 if none ran to its end. The file is rewritten after each step."""
    deadline_s, outcomes = time.monotonic() + 60 * minutes, list[Outcome]()
    machine = {"hardware": list(map(asdict, hardware())), "packages": package_versions()}
    with tempfile.TemporaryDirectory() as folder:
        write_pairs((scratch := Path(folder)) / "pairs")
        steps = rehearsal_steps(scratch) if rehearse else gpu_steps(what_is_lacking(), scratch)
        for outcome in run_steps(steps, scratch, deadline_s):
            print(f"{outcome.state:10} {outcome.step}. {outcome.note}".rstrip(), flush=True)
            outcomes.append(outcome)
            report = {"format": "semlink-gpu-report", "is_rehearsal": rehearse, **machine}
            with staged(out) as file:
                file.write_text(json.dumps(report | {"steps": list(map(asdict, outcomes))}, indent=1) + "\n")
    print(f"Wrote {out}." + " It was a rehearsal, and nothing ran on a GPU." * rehearse)
    states = {outcome.state for outcome in outcomes}
    if states.isdisjoint({"passed", "failed"}):
        print("No step ran to its end, so this shows nothing about the GPU.")
        sys.exit(NOTHING_RAN)
    sys.exit("failed" in states)


if __name__ == "__main__":
    typer.run(main)
