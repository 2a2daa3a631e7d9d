"""Writing each frame's objects: KITTI result files, and JSON Lines."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from ...common.errors import SemlinkError
from ...common.files import staged
from ..objects.results import is_kitti_text, json_line, kitti_text
from ..values.frames import ReceivedFrame

OBJECT_LINES = "objects.jsonl"
_LABEL_FOLDER = "label_2"
_LINE_START = b'{"frame": '


@contextmanager
def object_lines(path: Path, wanted: bool) -> Iterator[Callable[[ReceivedFrame, int], None]]:
    """Yields what takes a frame and its number. Each line is flushed, so another program can follow the file."""
    if wanted and path.is_file() and path.stat().st_size and not _holds_our_lines(path):
        raise SemlinkError(f"{path} holds something that semlink did not write. Choose another name.")
    with ExitStack() as stack:

        @cache
        def file() -> TextIO:
            path.parent.mkdir(parents=True, exist_ok=True)
            return stack.enter_context(path.open("w", encoding="utf-8", buffering=1))

        def write(frame: ReceivedFrame, number: int) -> None:
            if wanted:
                file().write(json_line(frame, number))

        yield write


def _holds_our_lines(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.readline(200)
    return start.startswith(_LINE_START) and b'"lost_fraction": ' in start


class LabelFolder:
    """An output folder's `label_2`. That is also the name of a data set's true labels, which it must never replace."""

    def __init__(self, out: Path, wanted: bool) -> None:
        self._folder, self._lines = out / _LABEL_FOLDER, out / OBJECT_LINES
        files = [path for path in self._folder.glob("*") if path.suffix.lower() == ".txt"]
        is_ours = self._lines.is_file() and _holds_our_lines(self._lines)
        is_ours = is_ours and all(is_kitti_text(path.read_text("utf-8", "replace")) for path in files)
        if wanted and files and not is_ours:
            raise SemlinkError(
                f"{self._folder} already holds labels that semlink did not write. Choose another folder."
            )
        self._earlier = [*files, self._lines] if is_ours else []

    def clear(self) -> None:
        """Results of an earlier run would pass for those of the new frames."""
        for path in self._earlier:
            path.unlink(missing_ok=True)

    def write(self, frame: ReceivedFrame, number: int) -> None:
        if frame.objects is not None:
            with staged(self._folder / f"{number:06d}.txt") as scratch:
                scratch.write_text(kitti_text(frame.objects), "utf-8")
