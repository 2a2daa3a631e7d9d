"""Received pairs, their sound and their objects as files. One camera alone is written once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ...common.files import GrowingFile, staged
from ..inputs.filters import SIDE_BY_SIDE
from ..inputs.images import encode_png
from ..objects.results import frame_facts, json_line, kitti_text
from ..support.clock import StampClock
from ..values.frames import ReceivedFrame
from .sink import Contents, Sink, side_by_side
from .video import VideoWriter, WavWriter

_VIEW_FOLDERS = ("image_2", "image_3")
_LABEL_FOLDER, _OBJECT_LINES, _SOUND_FILE, _TIMES = "label_2", "objects.jsonl", "sound.wav", "times.txt"


@dataclass(frozen=True)
class FileKind:
    open: Callable[[Path, Contents], AbstractContextManager[Sink]]
    parts: Callable[[Path, Contents], dict[Path, bool]] = lambda path, contents: {path: True}
    """Each file or folder that such an output can have, and whether it has it with these contents."""
    resumes: bool = False
    """Whether it can take more frames after one that failed."""


@contextmanager
def _lines(path: Path, contents: Contents) -> Iterator[Sink]:
    if not contents.objects:
        yield Sink()
        return
    with GrowingFile(path) as file:
        yield Sink(lambda frame: file.add(json_line(frame).encode()))


@contextmanager
def _wav(path: Path, _contents: Contents) -> Iterator[Sink]:
    with WavWriter(path) as wav:
        yield Sink(sound=wav.write_sound)


@contextmanager
def _video(path: Path, contents: Contents) -> Iterator[Sink]:
    with VideoWriter(path, chroma=contents.chroma, sound=contents.sound) as video:

        def write(frame: ReceivedFrame) -> None:
            if frame.right is not frame.left:
                video.tags["description"] = SIDE_BY_SIDE
            video.write(side_by_side(frame), frame.time_s, facts=frame_facts(frame))

        yield Sink(write, video.write_sound)


@contextmanager
def _video_with_lines(path: Path, contents: Contents) -> Iterator[Sink]:
    with _video(path, contents) as video, _lines(_lines_beside(path), contents) as lines:
        yield Sink(lambda frame: (video.frame(frame), lines.frame(frame)), video.sound)


def _lines_beside(video: Path) -> Path:
    return video.with_suffix(f".{_OBJECT_LINES}")


@contextmanager
def _folder(path: Path, contents: Contents) -> Iterator[Sink]:
    clock = StampClock()
    with (
        WavWriter(path / _SOUND_FILE) as wav,
        _lines(path / _OBJECT_LINES, contents) as lines,
        GrowingFile(path / _TIMES) as times,
    ):

        def write(frame: ReceivedFrame) -> None:
            with ExitStack() as whole:
                for folder, view in zip(_VIEW_FOLDERS, frame.views, strict=False):
                    whole.enter_context(staged(path / folder / f"{frame.number:06d}.png")).write_bytes(encode_png(view))
                if contents.objects and frame.objects is not None:
                    labels = whole.enter_context(staged(path / _LABEL_FOLDER / f"{frame.number:06d}.txt"))
                    labels.write_text(kitti_text(frame.objects), "utf-8")
                times.add(f"{Decimal(clock.tick(frame)).scaleb(-9):f}\n".encode())
            lines.frame(frame)

        yield Sink(write, wav.write_sound)


def _folder_parts(path: Path, contents: Contents) -> dict[Path, bool]:
    extras = {_LABEL_FOLDER: contents.objects, _OBJECT_LINES: contents.objects, _SOUND_FILE: contents.sound}
    written = dict.fromkeys((*_VIEW_FOLDERS, _TIMES), True) | extras
    return {path / name: is_written for name, is_written in written.items()}


def _mcap(path: Path, contents: Contents) -> AbstractContextManager[Sink]:
    from .mcap import open_mcap_sink

    return open_mcap_sink(path, contents)


MCAP = FileKind(_mcap)
LINES, WAV, FOLDER = FileKind(_lines, resumes=True), FileKind(_wav), FileKind(_folder, _folder_parts, resumes=True)
VIDEO_ALONE = FileKind(_video)
VIDEO = FileKind(_video_with_lines, lambda path, contents: {path: True, _lines_beside(path): contents.objects})
