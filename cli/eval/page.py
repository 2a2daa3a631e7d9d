"""`eval page`."""

from dataclasses import asdict, astuple
from typing import Annotated

import typer

from ...common.errors import needs_extra
from ..console import figure, say, show_json, show_table
from ..options.shared import JsonOption, SourceArgument


def page(
    source: SourceArgument,
    bitrate: Annotated[str, typer.Option(help="Bits a second.")] = "1M",
    seconds: Annotated[int, typer.Option(min=1, max=3600)] = 20,
    finished: Annotated[bool, typer.Option("--finished", help="Watch finished pictures, and not H.264.")] = False,
    json: JsonOption = False,
) -> None:
    """The delay from capture to the live page in headless Chromium, for the source's left view."""
    with needs_extra("dev", "Measuring the page"):
        from ...bench.page import measure
    say(f"Starting both ends and Chromium, and then watching for {seconds} s.")
    rows = measure(source, bitrate, seconds, finished=finished)
    if json:
        show_json({"rows": list(map(asdict, rows))})
        return
    headings = "From capture to", "Frames/s", "Median ms", "p99 ms"
    show_table(headings, [(row.place, *(figure(value, 1) for value in astuple(row)[1:])) for row in rows])
