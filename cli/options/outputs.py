"""Options of the commands that write files."""

from typing import Annotated

import typer

OverwriteOption = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace an output even if it is a live recording, was edited, or is not semlink's."
    ),
]
ChromaOption = Annotated[
    int,
    typer.Option(metavar="420|444", help="A video's colour sampling. 444 keeps more detail, but few players show it."),
]
