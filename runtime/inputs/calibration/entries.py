"""The named values of a calibration file, be it YAML, JSON, XML, INI, a NumPy archive or plain text."""

import configparser
import os
import re
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from numpy.typing import NDArray

from ....common.addresses import printable_address
from ....common.errors import SemlinkError

Matrix = NDArray[np.float64]
MAX_CALIBRATION_BYTES = 1_000_000
_LARGEST_VALUE = 1e9
_MOST_VALUES = 16
# What keeps KITTI's text and OpenCV's dialect from being YAML: no colon or no space after a name, and `%YAML:1.0`.
_NAME_BEFORE_NUMBERS = re.compile(r"^([A-Za-z][\w.]*)(?: *[:=] *| +)(?=[-+.\d\[])", re.MULTILINE)
_NESTED_NAME_AND_NO_SPACE = re.compile(r"^( +[A-Za-z]\w*):(?=[-+.\d\[])", re.MULTILINE)
_INI_SECTION = re.compile(r"^[ \t]*\[(LEFT_CAM_\w+|image)\][ \t]*$", re.MULTILINE | re.IGNORECASE)
_SHARED_NAMES = ("distortionmodel", "imagewidth", "imageheight")
_LARGEST_ARRAY_BYTES = 1000
_DIRECTIVE = re.compile(r"^%YAML.*", re.MULTILINE)


@dataclass(frozen=True)
class Entries:
    """Names count without their case and punctuation, so `camera_matrix` finds `cameraMatrix` too."""

    file: str
    values: dict[str, tuple[str, Any]]

    @classmethod
    def of(cls, file: str, mapping: object) -> "Entries":
        if not isinstance(mapping, dict):
            raise SemlinkError(f"{file} is not a calibration file: it holds no named values.")
        return cls(file, {_plain(name): (name, value) for name, value in mapping.items()})

    def has(self, *names: str) -> bool:
        return self._find(names) is not None

    def section(self, name: str) -> "Entries":
        """A mapping, or a list of pairs, which is how JSON holds a mapping from numbers."""
        value = self._needed((name,))[1]
        if isinstance(value, list) and all(isinstance(each, list) and len(each) == 2 for each in value):
            value = {key.removesuffix(".0"): inner for key, inner in value if isinstance(key, str)}
        if not isinstance(value, dict):
            raise SemlinkError(f"{self.file}: {name} must hold named values.")
        # What the whole file says of the lenses and their size holds for each camera, unless that says otherwise.
        shared = {key: each for key, each in self.values.items() if key in _SHARED_NAMES}
        return Entries(self.file, shared | Entries.of(self.file, value).values)

    def joined(self, other: "Entries") -> "Entries":
        return Entries(" with ".join(dict.fromkeys([self.file, other.file])), self.values | other.values)

    def number(self, *names: str, default: float | None = None) -> float:
        return default if default is not None and not self.has(*names) else float(self.numbers((1,), *names)[0])

    def word(self, *names: str) -> str:
        found = self._find(names)
        return _plain(found[1]) if found and isinstance(found[1], str) else ""

    def numbers(self, counts: tuple[int, ...], *names: str) -> Matrix:
        """Return the first of `names` that is present, flat. It must hold one of `counts` numbers."""
        name, value = self._needed(names)
        value = value.get("data") if isinstance(value, dict) else value
        rows = value[: _MOST_VALUES + 1] if isinstance(value, list) else [value]
        cells = [cell for row in rows for cell in (row[: _MOST_VALUES + 1] if isinstance(row, list) else [row])]
        words = re.findall(r"[^\s,;\[\]]+", " ".join(cell if isinstance(cell, str) else "?" for cell in cells))
        try:
            numbers = np.array([float(word) for word in words])
        except ValueError as error:
            raise SemlinkError(f"{self.file}: {name} must hold only numbers ({str(error)[:80]}).") from None
        if len(numbers) not in counts or not (np.abs(numbers) < _LARGEST_VALUE).all():
            raise SemlinkError(
                f"{self.file}: {name} must be {' or '.join(map(str, counts))} finite numbers, with points for "
                f"decimals; found {len(numbers)}: {' '.join(words)[:60]}"
            )
        return numbers

    def _needed(self, names: tuple[str, ...]) -> tuple[str, Any]:
        if (found := self._find(names)) is None:
            raise SemlinkError(f"{self.file} lacks {names[0]}. Add it, or give the file that has it with this one.")
        return found

    def _find(self, names: tuple[str, ...]) -> tuple[str, Any] | None:
        return next((self.values[name] for name in map(_plain, names) if name in self.values), None)


def read_entries(path: Path) -> Entries:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long URL, and its error would print it.)
        raise SemlinkError(f"There is no calibration file at {printable_address(path)}.")
    if path.suffix.lower() == ".npz":
        return Entries.of(str(path), _small_arrays(path))
    if path.stat().st_size > MAX_CALIBRATION_BYTES:
        raise SemlinkError(
            f"{path} is too large for a calibration file, which has {MAX_CALIBRATION_BYTES:,} bytes at most."
        )
    text = path.read_text("utf-8-sig", errors="replace")
    try:
        return Entries.of(str(path), _parsed(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Indent with spaces, not tabs." if re.search(r"^ *\t", text, re.MULTILINE) else ""
        raise SemlinkError(f"{path}{line} cannot be read as calibration: {error.problem}.{advice}") from None
    except (ElementTree.ParseError, configparser.Error) as error:
        raise SemlinkError(f"{path} cannot be read as calibration: {' '.join(str(error).split())[:200]}.") from None
    except (yaml.YAMLError, RecursionError):
        raise SemlinkError(f"{path} is not calibration in plain text. Save it as YAML or text, in UTF-8.") from None


def _small_arrays(path: Path) -> dict[str, str]:
    """Such an archive often holds the rectifying maps too, which are left unread. So are Python's objects."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.file_size <= _LARGEST_ARRAY_BYTES:
                    with archive.open(member) as file, suppress(ValueError, MemoryError):
                        array = np.lib.format.read_array(file, allow_pickle=False)
                        arrays[Path(member.filename).stem] = " ".join(map(str, array.flat[: _MOST_VALUES + 1]))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise SemlinkError(f"{path} is not a whole NumPy archive. Write it with numpy.savez.") from None
    return arrays


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string("\n".join(line.strip() for line in text.splitlines()), "the file")
    return {name: dict(parser[name]) for name in parser.sections()}


def _ost(text: str) -> dict[str, Any]:
    """ROS's ost.txt has a part for each camera, in which each name stands on the line above its numbers."""
    cameras = [
        dict(re.findall(r"^([A-Za-z][A-Za-z _]*)\n((?:\n*[-+.\d].*\n)+)", part + "\n", re.MULTILINE))
        for part in _INI_SECTION.split("\n".join(line.strip() for line in text.splitlines()))[2::2]
    ]
    return cameras[0] if len(cameras) == 1 else {f"cam{number}": each for number, each in enumerate(cameras)}


class _Loader(yaml.BaseLoader):
    """It leaves every value as text and ignores tags. Where YAML would let a repeated name win, it refuses."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for name, value in node.value:
            own, kept = self.construct_object(value), mapping[name.value]
            if kept is not own and not (isinstance(own, str) and kept == own):
                raise yaml.MarkedYAMLError(problem=f"{name.value} is given twice", problem_mark=name.start_mark)
        return mapping


@lru_cache(maxsize=16)  # KITTI's object set repeats a few texts in a file for each frame.
def _parsed(text: str) -> object:
    if text.lstrip().startswith("<"):
        return {node.tag: node.findtext("data", node.text or "") for node in ElementTree.fromstring(text.lstrip())}
    text = _DIRECTIVE.sub("", text).expandtabs().replace("\xa0", " ")
    if section := _INI_SECTION.search(text):
        return _ost(text) if section[1].lower() == "image" else _ini(text)
    text = _NESTED_NAME_AND_NO_SPACE.sub(r"\1: ", _NAME_BEFORE_NUMBERS.sub(r"\1: ", text))
    return next(filter(None, yaml.load_all(text, _Loader)), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
