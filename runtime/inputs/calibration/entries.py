"""The named values of a calibration file, be it YAML, JSON, OpenCV's XML or KITTI's text."""

import os
import re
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
_DIRECTIVE = re.compile(r"^%YAML.*", re.MULTILINE)


@dataclass(frozen=True)
class Entries:
    """Names count without their case and punctuation, so `camera_matrix` finds `cameraMatrix` too."""

    file: str
    values: dict[str, tuple[str, Any]]

    @classmethod
    def of(cls, file: str, mapping: object) -> "Entries":
        if not isinstance(mapping, dict):
            raise SemlinkError(f"{file} is not a calibration file from KITTI, OpenCV, ROS, EuRoC or Kalibr.")
        return cls(file, {_plain(name): (name, value) for name, value in mapping.items()})

    def has(self, *names: str) -> bool:
        return self._find(names) is not None

    def section(self, name: str) -> "Entries":
        return Entries.of(self.file, self.values[name][1])

    def word(self, *names: str) -> str:
        found = self._find(names)
        return _plain(found[1]) if found and isinstance(found[1], str) else ""

    def numbers(self, counts: tuple[int, ...], *names: str) -> Matrix:
        """Return the first of `names` that is present, flat. It must hold one of `counts` numbers."""
        if (found := self._find(names)) is None:
            raise SemlinkError(f"{self.file} lacks {names[0]}. Add it, or give the file that has it with this one.")
        name, value = found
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

    def _find(self, names: tuple[str, ...]) -> tuple[str, Any] | None:
        return next((self.values[name] for name in map(_plain, names) if name in self.values), None)


def read_entries(path: Path) -> Entries:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long URL, and its error would print it.)
        raise SemlinkError(f"There is no calibration file at {printable_address(path)}.")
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
    except ElementTree.ParseError as error:
        raise SemlinkError(f"{path} cannot be read as calibration: {error}.") from None
    except (yaml.YAMLError, RecursionError):
        raise SemlinkError(f"{path} is not calibration in plain text. Save it as YAML or text, in UTF-8.") from None


class _Loader(yaml.BaseLoader):
    """It leaves every value as text and ignores tags. Where YAML would let a repeated name win, it refuses."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for name, value in node.value:
            if mapping[name.value] is not (own := self.construct_object(value)) and (
                not isinstance(own, str) or mapping[name.value] != own
            ):
                raise yaml.MarkedYAMLError(problem=f"{name.value} is given twice", problem_mark=name.start_mark)
        return mapping


@lru_cache(maxsize=16)  # KITTI's object set repeats a few texts in a file for each frame.
def _parsed(text: str) -> object:
    if text.lstrip().startswith("<"):
        return {node.tag: node.findtext("data", node.text or "") for node in ElementTree.fromstring(text.lstrip())}
    text = _NAME_BEFORE_NUMBERS.sub(r"\1: ", _DIRECTIVE.sub("", text).expandtabs().replace("\xa0", " "))
    return next(filter(None, yaml.load_all(text, _Loader)), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
