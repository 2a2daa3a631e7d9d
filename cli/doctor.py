"""`doctor`."""

from dataclasses import asdict

import typer

from .console import Status, show, show_json
from .options.shared import BundleOption, JsonOption


def doctor(bundle: BundleOption = None, json: JsonOption = False) -> None:
    """Show what works on this machine, and the fix for what does not. The exit status is 1 if there is a problem."""
    from ..engines.doctor import diagnose

    with Status() as status:
        findings = diagnose(bundle, status.update)
    problems = sum(finding.state == "problem" for finding in findings)
    if json:
        show_json({"problems": problems, "findings": list(map(asdict, findings))})
    else:
        for finding in findings:
            show(f"{finding.state:8} {finding.subject}: {finding.detail}")
    if problems:
        raise typer.Exit(1)
