"""`--view`, for the commands that receive."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ..common.errors import SemlinkError, needs_extra
from ..common.output_rule import OutputRule
from ..runtime import ReceivedFrame
from ..runtime.outputs.sinks import FILE_KINDS
from .console import say

ViewOption = Annotated[
    bool, Option("--view", help="Watch in Rerun. With no display, the view is saved beside the output.")
]
ViewFileOption = Annotated[
    Path | None, Option(metavar="FILE.rrd", help="Save the view as a Rerun recording, and open no window.")
]
_SUFFIX = ".rrd"


class View:
    def __init__(self, view: bool, file: Path | None, out: Path | None, rule: OutputRule | None = None) -> None:
        """`out` is the command's own output."""
        self.wanted, self._rule = view or file is not None, rule or OutputRule()
        if view and not (file or has_display()):
            if out is None:
                raise SemlinkError("There is no display for --view. Save it with --view-file FILE.rrd.")
            is_file = out.suffix.lower() in (*FILE_KINDS, ".sem") and not out.is_dir()
            file = out.with_suffix(_SUFFIX) if is_file else out / f"view{_SUFFIX}"
        if file:
            if file.suffix.lower() != _SUFFIX or file.is_dir():
                raise SemlinkError(f"Cannot save the view as {file}. Give the name of a file that ends in {_SUFFIX}.")
            self._rule.claim(file)
        self.file = file

    @contextmanager
    def shown(self, stop: threading.Event) -> Iterator[Callable[[ReceivedFrame], None]]:
        """Yield what each frame is to be given to."""
        if not self.wanted:
            yield lambda frame: None
            return
        with needs_extra("view", "--view"):
            from ..runtime.outputs.viewer import Viewer, open_stream
        with open_stream(self.file, replace(self._rule, stop=stop)) as stream:
            yield Viewer(stream).show
        if self.file in self._rule.written:
            say(f"Saved the view as {self._rule.written[self.file]}. Open it with the command rerun.")


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
