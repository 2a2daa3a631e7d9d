"""`eval planner`."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer

from ...engines.backend import DEFAULT_BACKEND, open_backend
from ...runtime import open_source
from ...runtime.codec.predicted.spectrum import Fit
from ..console import Status, figure, show, show_json, show_table
from ..options.shared import BackendOption, BundleOption, JsonOption, PrecisionOption


def planner(
    sources: Annotated[list[Path], typer.Argument(help="Videos of one camera, or stereo folders, to score on.")],
    fit: Annotated[list[Path] | None, typer.Option(help="Fit the forecasts to this footage first. Repeatable.")] = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """How well the planner foretells bytes and error, and what the sizes that it chooses lose beside the best."""
    from ...bench.quality import sizes

    opened, samples = open_backend(backend, bundle, precision), {}
    with Status(len(sources) + len(fit or ())) as status:
        for path in (*(fit or ()), *sources):
            status.update(f"Coding {path.name} at every size")
            with open_source([path], mono=path.is_file()) as pairs:
                samples[path] = sizes.measure(sizes.busiest(pair.left for pair in pairs), opened)
    constants = sizes.fitted([samples[path] for path in fit]) if fit else Fit()
    scores = {str(path): sizes.score(samples[path], constants) for path in sources}
    if json:
        show_json({"constants": asdict(constants), "scores": {name: asdict(each) for name, each in scores.items()}})
        return
    show_table(
        ("Footage", "Bytes missed, %", "Error missed, dB", "Size loses, dB", "At worst, dB"),
        [(Path(name).name, *map(figure, astuple(each))) for name, each in scores.items()],
    )
    show(f"The constants are {constants}.")
