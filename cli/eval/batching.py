"""`eval batching`."""

import math
from dataclasses import asdict, astuple
from typing import Annotated

import typer

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import DEFAULT_BACKEND, open_backend
from ...runtime.serving.settings import ServerOptions
from ..console import Status, figure, show, show_json, show_table
from ..options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption, SourceArgument, provenance
from ..serve import DelayOption, WorkersOption
from .serving import Size, Streams, made_cameras


def batching(
    source: SourceArgument,
    streams: Streams = 16,
    size: Size = "160x96",
    batch: Annotated[list[int] | None, typer.Option(help="Pairs a batch. Repeatable. Default: 1, 2, 4 and 8.")] = None,
    max_delay_ms: DelayOption = ServerOptions.max_delay_ms,
    workers: WorkersOption = ServerOptions.workers,
    rounds: Annotated[int, typer.Option(min=1, max=1000)] = 3,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="For each batch size, in each round.")] = 1.0,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Pairs a second that many receivers rebuild together, flat out, at each batch size."""
    from ...bench.serving.batching import compare_batches

    if math.isnan(seconds):
        raise SemlinkError("--seconds must be a number.")
    choices = [
        ServerOptions(batch=pairs, max_delay_ms=max_delay_ms, workers=workers) for pairs in batch or (1, 2, 4, 8)
    ]
    opened = open_backend(backend, bundle, precision)
    cameras = made_cameras(source, streams, size, opened)
    with Status(rounds * len(choices)) as status:
        rows = compare_batches(cameras, opened, choices, rounds, seconds, status.update)
    if json:
        about = {"streams": streams, "size": size, "workers": workers, **provenance(opened)}
        show_json({**about, "rows": list(map(asdict, rows))})
        return
    show_table(
        ("Batch", "Pairs/s", "Slowest round", "Fastest round", "Mean batch", "CPU ms a pair"),
        [(str(row.batch), *map(figure, astuple(row)[1:])) for row in rows],
    )
    show(f"{counted(streams, 'stream')} of {size}, on {opened.name} {opened.precision}.")
