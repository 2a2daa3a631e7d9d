"""Opening audio and video files, and telling whether they are whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from ...common.addresses import printable_address
from ...common.errors import SemlinkError

# FFmpeg would happily render a text file as a video of its letters.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")
_TS_PACKET_BYTES = (188, 192, 204)
_MATROSKA_SEGMENT = 0x18538067


@contextmanager
def opened_container(path: Path) -> Iterator[InputContainer]:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a long URL, and its error would print it.)
        raise SemlinkError(f"There is no video at {printable_address(path)}.")
    if path.suffix.lower() in (".svo", ".svo2"):
        raise SemlinkError(
            f"{path} is an SVO recording, which only the ZED SDK reads. Export it as a side-by-side video, or as left "
            "and right images, with the SDK's ZED_SVO_Export, and give that."
        )
    if not path.stat().st_size:
        raise SemlinkError(f"{path} is empty, and holds no video.")
    try:
        # As a file object, its name is never taken for a protocol or a pattern. Nor may a playlist lead elsewhere.
        options = {"protocol_whitelist": "none"}
        with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as container:
            if container.format.name in _NOT_VIDEO:
                raise SemlinkError(f"{path} holds no video.")
            yield container
    except av.FFmpegError as error:
        raise SemlinkError(
            f"{path} is not a readable video ({error.strerror}). It may be cut off or foreign."
        ) from error


def video_tracks(container: InputContainer) -> list[av.VideoStream]:
    """Without cover pictures and thumbnails."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return [each for each in container.streams.video if not each.disposition & stills]


def moving_pictures(container: InputContainer) -> av.VideoStream | None:
    return next(iter(video_tracks(container)), None)


def is_cut_off(path: Path, stream: av.VideoStream) -> bool:
    """Whether the file is shorter than its own structure says. FFmpeg ends such a file as it does a whole one."""
    name, size = stream.container.format.name.split(",")[0], path.stat().st_size
    if name == "mpegts":
        return all(size % packet_bytes for packet_bytes in _TS_PACKET_BYTES)
    if name == "mov":
        return any(entry.pos + entry.size > size for entry in stream.index_entries[-1:])
    with path.open("rb") as file:
        return (_matroska_end(file) if name == "matroska" else _avi_end(file) if name == "avi" else 0) > size


def _matroska_end(file: BinaryIO) -> int:
    """A recorder leaves the length of the segment open until it ends. Then the elements inside it are followed."""
    end = 0
    while len(head := file.read(12)) > 1 and head[0] >= 0x10:
        # An element's name and its length each begin with as many zero bits as they have further bytes.
        name_bytes = 9 - head[0].bit_length()
        length_bytes = 9 - int.from_bytes(head[name_bytes : name_bytes + 1], "big").bit_length()
        unknown = 2 ** (7 * length_bytes) - 1
        length = int.from_bytes(head[name_bytes : name_bytes + length_bytes], "big") & unknown
        end += name_bytes + length_bytes + (0 if length == unknown else length)
        if length != unknown and int.from_bytes(head[:name_bytes], "big") == _MATROSKA_SEGMENT:
            break
        file.seek(min(end, os.fstat(file.fileno()).st_size))
    return end


def _avi_end(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(8)).startswith(b"RIFF") and head[4:] != b"\xff" * 4:
        end = file.seek(int.from_bytes(head[4:], "little"), os.SEEK_CUR)
    return end
