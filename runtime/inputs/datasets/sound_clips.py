"""Finding the clips in a folder, and what is said about each."""

import csv
import itertools
import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....common.errors import SemlinkError
from .folders import file_in, subfolder

CLIP_SUFFIXES = frozenset(
    ".wav .flac .opus .ogg .oga .mp3 .m4a .aac .aif .aiff .mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts".split()  # noqa: SIM905
)
_MOST_TITLE_ROWS = 10
_SPLITS = ("train", "val", "valid", "validation", "test")


@dataclass(frozen=True)
class ClipFile:
    path: Path
    caption: str
    """Empty where there is none."""
    events: tuple[tuple[float, str], ...]
    """The labelled onsets: each one's time in seconds, and the material that is struck, or nothing."""


def find_clips(folder: Path, split: str) -> list[ClipFile]:
    """All audio and video files under `folder`, or under its subfolder `split` if it has one.

    A caption comes from captions.csv, or a text file of the clip's name, or else the name of the clip's subfolder.
    Tables may lie in the folder or the one above it, and name files from where they lie.
    """
    if not folder.is_dir():
        raise SemlinkError(f"There is no folder {folder}. Give --data a folder of audio or video clips.")
    folder = (subfolder(folder, split) or folder).resolve()
    found = [path for path in sorted(folder.rglob("*")) if "/." not in f"/{path.relative_to(folder)}"]
    paths = [path for path in found if path.suffix.lower() in CLIP_SUFFIXES and path.is_file()]
    if not paths:
        raise SemlinkError(f"{folder} holds no audio or video clips ({', '.join(sorted(CLIP_SUFFIXES))}).")
    captions = {_key(path.with_suffix("")): path for path in found if path.suffix.lower() == ".txt"}
    listed: dict[str, str] = {}
    for key, row, place in _rows(folder, "captions.csv", "caption", paths):
        if listed.setdefault(key, row["caption"]) != row["caption"]:
            raise SemlinkError(f"{place} gives {row['file']!r} a second caption. Keep one.")
    events = defaultdict(list)
    for key, row, place in _rows(folder, "onsets.csv", "seconds", paths):
        material = row.get("material", "").lower()
        events[key].append((_seconds(row["seconds"], place), "" if material == "none" else material))

    def caption(path: Path) -> str:
        if _key(path) in listed:
            return listed[_key(path)]
        if beside := captions.get(_key(path.with_suffix(""))):
            return _text(beside)
        is_named = path.parent != folder and path.parent.name.lower() not in _SPLITS
        return path.parent.name.replace("_", " ").replace("-", " ").lower() if is_named else ""

    return [ClipFile(path, " ".join(caption(path).split()), tuple(sorted(events[_key(path)]))) for path in paths]


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()


def _text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SemlinkError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _seconds(text: str, place: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text.replace(",", "."))) and seconds >= 0:
            return seconds
    raise SemlinkError(f"{place} has {text!r} where a time in seconds belongs.")


def _rows(folder: Path, name: str, column: str, clips: Sequence[Path]) -> Iterator[tuple[str, dict[str, str], str]]:
    """Yield each row of a table with the key of its clip, and its place for messages."""
    if not (table := file_in(folder, name) or file_in(folder.parent, name)):
        return
    lines, keys = _text(table).splitlines(keepends=True), set(map(_key, clips))
    wanted = {"file", column}
    # The heading is the first row that names both columns, below any titles and Excel's `sep=` line.
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        headings = ([cell.lower() for cell in row] for row in itertools.islice(rows, _MOST_TITLE_ROWS + 1))
        if names := next(filter(wanted.issubset, headings), None):
            break
    else:
        raise SemlinkError(f"{table} needs a first row that names the columns file and {column}.")
    for cells in rows:
        place, row = f"{table}, line {reader.line_num}", dict(zip(names, cells, strict=False))
        if any(cells[len(names) :]) or not wanted <= row.keys():
            raise SemlinkError(
                f"{place} has {len(cells)} cells, and not {len(names)}. Quote any that hold a separator."
            )
        path = table.parent / row["file"].replace("\\", "/")
        if _key(path) in keys:
            yield _key(path), row, place
        # A table that lies above the folder also lists the clips of the folders beside it.
        elif _key(path).startswith(f"{_key(folder)}/") or (path.parent == table.parent and not path.exists()):
            raise SemlinkError(f"{place} names {row['file']!r}, and there is no such clip from {table.parent}.")
