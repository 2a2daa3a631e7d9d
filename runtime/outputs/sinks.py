"""Writing received pairs, their sound and their objects to a folder or a side-by-side video.

One camera alone is written once. Nothing is touched until the first frame.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.files import staged
from ..inputs.images import IMAGE_SUFFIXES, encode_png
from ..objects.drawing import drawn
from ..values.frames import Image, ReceivedFrame
from .object_files import OBJECT_LINES, LabelFolder, object_lines
from .sound_tracks import WavWriter, is_generated
from .video import VIDEO_FORMATS, VideoWriter

_VIEW_FOLDERS = ("image_2", "image_3")
_SOUND_FILE = "sound.wav"
_OUR_MARK = ".semlink-output"
_OTHER_FILE_SUFFIXES = IMAGE_SUFFIXES | {".avi", ".webm", ".m4v", ".mpg", ".mpeg", ".ts", ".gif", ".h264", ".sem"}


@dataclass(frozen=True)
class Sink:
    frame: Callable[[ReceivedFrame], None]
    sound: Callable[[NDArray[np.float32], float], None]
    """Takes samples, and their time after the first frame."""


def check_writable(path: Path) -> None:
    nearest = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise SemlinkError(f"Cannot write to {path}: {nearest} is not a writable folder.")


@contextmanager
def open_sink(path: Path, *, sound: bool = False, objects: bool = False) -> Iterator[Sink]:
    check_writable(path)
    suffix = "" if path.is_dir() else path.suffix.lower()
    numbered = _Numbering()
    if suffix in VIDEO_FORMATS:
        with (
            VideoWriter(path, sound=sound) as video,
            object_lines(path.with_suffix(f".{OBJECT_LINES}"), objects) as note,
        ):

            def write(frame: ReceivedFrame) -> None:
                video.write(np.hstack(_with_boxes(frame)), frame.time_s)
                note(frame, numbered(frame))

            yield Sink(write, video.write_sound)
    elif suffix == ".jsonl":
        if sound or not objects:
            raise SemlinkError(f"{path} would hold objects alone. Give --boxes, and no --sound.")
        with object_lines(path, objects) as note:
            yield Sink(lambda frame: note(frame, numbered(frame)), lambda samples, time_s: None)
    elif suffix == ".wav" and sound and not objects:
        with WavWriter(path) as wav:
            yield Sink(lambda frame: None, wav.write_sound)
    elif suffix in _OTHER_FILE_SUFFIXES or path.is_file():
        raise SemlinkError(f"Cannot write to {path}. Give a folder, or a video: {', '.join(VIDEO_FORMATS)}.")
    else:
        if sound and (path / _SOUND_FILE).exists() and not is_generated(path / _SOUND_FILE):
            raise SemlinkError(
                f"{path} already holds a {_SOUND_FILE} that semlink did not write. Choose another folder."
            )
        folder = _FolderWriter(path, objects)
        with WavWriter(path / _SOUND_FILE) as wav, object_lines(path / OBJECT_LINES, objects) as note:

            def write(frame: ReceivedFrame) -> None:
                folder.write(frame, number := numbered(frame))
                note(frame, number)

            yield Sink(write, wav.write_sound)


def _views(frame: ReceivedFrame) -> list[Image]:
    return [frame.left] if frame.right is frame.left else [frame.left, frame.right]


def _with_boxes(frame: ReceivedFrame) -> list[Image]:
    if not frame.objects:
        return _views(frame)
    return [drawn(view, frame.objects, frame.calibration, right=side == 1) for side, view in enumerate(_views(frame))]


class _Numbering:
    """Frames keep their own numbers, but go on upwards when a restarted transmitter counts from 0 again."""

    def __init__(self) -> None:
        self._last, self._offset = -1, 0

    def __call__(self, frame: ReceivedFrame) -> int:
        if frame.number + self._offset <= self._last:
            self._offset = self._last + 1 - frame.number
        self._last = frame.number + self._offset
        return self._last


class _FolderWriter:
    """It replaces the frames of an earlier run, since a mix of two would pass for one, but never anyone else's."""

    def __init__(self, folder: Path, objects: bool) -> None:
        self._folder = folder
        self._is_cleared = False
        if not (folder / _OUR_MARK).exists() and any(any((folder / name).glob("*")) for name in _VIEW_FOLDERS):
            raise SemlinkError(f"{folder} already holds views that semlink did not write. Choose another folder.")
        self._labels = LabelFolder(folder, objects)

    def write(self, frame: ReceivedFrame, number: int) -> None:
        if not self._is_cleared:
            self._clear()
        name = f"{number:06d}.png"
        with ExitStack() as both:
            for folder, view in zip(_VIEW_FOLDERS, _views(frame), strict=False):
                both.enter_context(staged(self._folder / folder / name)).write_bytes(encode_png(view))
        self._labels.write(frame, number)

    def _clear(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if (self._folder / _OUR_MARK).exists() and is_generated(self._folder / _SOUND_FILE):
            (self._folder / _SOUND_FILE).unlink()
        (self._folder / _OUR_MARK).touch()
        self._is_cleared = True
        self._labels.clear()
        for name in _VIEW_FOLDERS:
            for path in (self._folder / name).glob("*.png"):
                if path.stem.isdigit():
                    path.unlink()
