"""Received pairs, their sound and their objects as files. One camera alone is written once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...common.files import staged
from ..inputs.images import encode_png
from ..objects.results import json_line, kitti_text
from ..values.frames import ReceivedFrame
from .pictures import side_by_side, views
from .sink import Contents, Sink
from .sound_tracks import WavWriter
from .video import VideoWriter

_VIEW_FOLDERS = ("image_2", "image_3")
_LABEL_FOLDER, _OBJECT_LINES, _SOUND_FILE = "label_2", "objects.jsonl", "sound.wav"


@dataclass(frozen=True)
class FileKind:
    open: Callable[[Path, Contents], AbstractContextManager[Sink]]
    parts: Callable[[Path, Contents], dict[Path, bool]] = lambda path, contents: {path: True}
    """Each file or folder that such an output can have, and whether it has it with these contents."""


@contextmanager
def _lines(path: Path, contents: Contents) -> Iterator[Sink]:
    """Each line is flushed, so another program can follow the file."""
    if not contents.objects:
        yield Sink()
        return
    with path.open("w", encoding="utf-8", buffering=1) as file:
        yield Sink(lambda frame: file.write(json_line(frame, frame.number)))


@contextmanager
def _wav(path: Path, _contents: Contents) -> Iterator[Sink]:
    with WavWriter(path) as wav:
        yield Sink(sound=wav.write_sound)


@contextmanager
def _video(path: Path, contents: Contents) -> Iterator[Sink]:
    with VideoWriter(path, chroma=contents.chroma, sound=contents.sound) as video:
        yield Sink(lambda frame: video.write(side_by_side(frame), frame.time_s), video.write_sound)


@contextmanager
def _video_with_lines(path: Path, contents: Contents) -> Iterator[Sink]:
    with _video(path, contents) as video, _lines(_lines_beside(path), contents) as lines:
        yield Sink(lambda frame: (video.frame(frame), lines.frame(frame)), video.sound)


def _lines_beside(video: Path) -> Path:
    return video.with_suffix(f".{_OBJECT_LINES}")


@contextmanager
def _folder(path: Path, contents: Contents) -> Iterator[Sink]:
    with WavWriter(path / _SOUND_FILE) as wav, _lines(path / _OBJECT_LINES, contents) as lines:

        def write(frame: ReceivedFrame) -> None:
            with ExitStack() as whole:
                for folder, view in zip(_VIEW_FOLDERS, views(frame), strict=False):
                    whole.enter_context(staged(path / folder / f"{frame.number:06d}.png")).write_bytes(encode_png(view))
                if contents.objects and frame.objects is not None:
                    labels = whole.enter_context(staged(path / _LABEL_FOLDER / f"{frame.number:06d}.txt"))
                    labels.write_text(kitti_text(frame.objects), "utf-8")
            lines.frame(frame)

        yield Sink(write, wav.write_sound)


def _folder_parts(path: Path, contents: Contents) -> dict[Path, bool]:
    extras = {_LABEL_FOLDER: contents.objects, _OBJECT_LINES: contents.objects, _SOUND_FILE: contents.sound}
    return {path / name: is_written for name, is_written in (dict.fromkeys(_VIEW_FOLDERS, True) | extras).items()}


def _mcap(path: Path, contents: Contents) -> AbstractContextManager[Sink]:
    from .mcap import open_mcap_sink

    return open_mcap_sink(path, contents)


MCAP = FileKind(_mcap)
LINES, WAV, FOLDER = FileKind(_lines), FileKind(_wav), FileKind(_folder, _folder_parts)
VIDEO_ALONE = FileKind(_video)
VIDEO = FileKind(_video_with_lines, lambda path, contents: {path: True, _lines_beside(path): contents.objects})
