"""Choosing outputs by their names, and feeding them all as one. Nothing is touched until the first frame."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule, full_disk_named
from ..values.frames import ReceivedFrame
from .files import FOLDER, LINES, MCAP, VIDEO, VIDEO_ALONE, WAV, FileKind
from .h264 import check_chroma
from .sink import Contents, Sink
from .streams.sinks import STANDARD_LINES, STANDARD_VIDEO, is_stream, open_stream_sink
from .video import VIDEO_FORMATS

Out = str | os.PathLike[str]

FILE_KINDS = dict.fromkeys(VIDEO_FORMATS, VIDEO) | {".mcap": MCAP, ".jsonl": LINES, ".wav": WAV}
_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)([a-z][a-z\d]{1,4}|3g[p2]|26[456]|sigmf.*)", re.IGNORECASE)
"""What reads as a kind of file, unlike the ends of `run.2`, `take.v2` and `ratio0.5`."""


@contextmanager
def open_sink(
    out: Out | Sequence[Out],
    *,
    sound: bool = False,
    objects: bool = False,
    chroma: int = 420,
    rule: OutputRule | None = None,
) -> Iterator[Sink]:
    """One sink for one output, several or none. `rule.written` gets the names that are really used."""
    contents, rule, numbered = Contents(sound, objects, check_chroma(chroma)), rule or OutputRule(), _Numbering()
    with ExitStack() as stack:
        sinks = [stack.enter_context(each) for each in _planned(_names(out), contents, rule)]

        def frame(frame: ReceivedFrame) -> None:
            frame = replace(frame, number=numbered(frame))
            for sink in sinks:
                sink.frame(frame)

        yield Sink(
            frame,
            lambda samples, time_s: [sink.sound(samples, time_s) for sink in sinks],
            lambda report: [sink.statistics(report) for sink in sinks],
        )


def uses_standard_output(out: Out | Sequence[Out]) -> bool:
    """If so, nothing else may be printed there."""
    return any(name in (STANDARD_VIDEO, STANDARD_LINES) for name in _names(out))


def _names(out: Out | Sequence[Out]) -> list[str]:
    return [os.fspath(each) for each in ([out] if isinstance(out, str | os.PathLike) else out)]


def _planned(names: Sequence[str], contents: Contents, rule: OutputRule) -> Iterator[AbstractContextManager[Sink]]:
    places: list[str | Path] = [
        STANDARD_VIDEO if uses_standard_output(name) else name if is_stream(name) else Path(name).resolve()
        for name in names
    ]
    for name in names:
        if is_stream(name):
            yield open_stream_sink(name, contents, live=rule.live)
        else:
            path, kind = Path(name), _file_kind(name, contents)
            others = [part.resolve() for part in kind.parts(path, contents) if part != path]
            # Two videos of one stem would both write the objects beside them.
            if kind is VIDEO and set(others) & set(places):
                kind, others = VIDEO_ALONE, []
            places += others
            yield _file_sink(path, kind, contents, rule)
        if len(set(places)) < len(places):
            raise SemlinkError("Two outputs would go to the same place. Give each once.")


def _file_kind(name: str, contents: Contents) -> FileKind:
    path = Path(name)
    kind = FOLDER if path.is_dir() or name.endswith(os.sep) else FILE_KINDS.get(path.suffix.lower(), FOLDER)
    is_folder = path.is_dir() or not (path.exists() or (_FILE_SUFFIX.fullmatch(path.suffix) and name[-1] != os.sep))
    if not name or (kind is FOLDER and not is_folder):
        raise SemlinkError(
            f"Cannot write to {name or 'an empty name'}. Give a file that ends in {', '.join(FILE_KINDS)}, "
            "or a folder. If a new folder's name has a dot, end it with a slash."
        )
    if kind is MCAP:
        with needs_extra("ros", "An .mcap output"):
            import foxglove  # noqa: F401
    if kind is LINES and not contents.objects:
        raise SemlinkError(f"{path} would hold objects alone. Give --boxes.")
    if kind is WAV and not contents.sound:
        raise SemlinkError(f"{path} would hold sound alone. Give --sound.")
    return kind


@contextmanager
def _file_sink(path: Path, kind: FileKind, contents: Contents, rule: OutputRule) -> Iterator[Sink]:
    def parts(*, written: bool) -> Callable[[Path], list[Path]]:
        return lambda place: [part for part, has in kind.parts(place, contents).items() if has == written]

    claim = rule.claim(path, parts(written=True), leftovers=parts(written=False), folder=kind is FOLDER)
    with claim, ExitStack() as stack:

        @cache
        def opened() -> Sink:
            return stack.enter_context(kind.open(claim.place, contents))

        # Each names its own full disk, or the error would be put down to whichever output closes first.
        @full_disk_named(path)
        def frame(frame: ReceivedFrame) -> None:
            opened().frame(frame)

        @full_disk_named(path)
        def sound(samples: NDArray[np.float32], time_s: float) -> None:
            opened().sound(samples, time_s)

        @full_disk_named(path)
        def statistics(report: Callable[[], Mapping[str, object]]) -> None:
            opened().statistics(report)

        yield Sink(frame, sound, statistics)


class _Numbering:
    """Frames keep their own numbers, but go on upwards when a restarted transmitter counts from 0 again."""

    def __init__(self) -> None:
        self._last, self._offset = -1, 0

    def __call__(self, frame: ReceivedFrame) -> int:
        if frame.number + self._offset <= self._last:
            self._offset = self._last + 1 - frame.number
        self._last = frame.number + self._offset
        return self._last
