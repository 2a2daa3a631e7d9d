"""The names by which users give files, and the settings that may follow them after a question mark."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ...common.errors import SemlinkError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def one_or_two(paths: Paths, what: str) -> list[str]:
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if len(given) not in (1, 2):
        raise SemlinkError(f"{what} is one path, or a left and a right one; got {len(given)}.")
    return given


def exists(name: str | Path) -> bool:
    """A long URL is too long for a file's name, and the error that says so would print it."""
    try:
        return Path(name).exists()
    except OSError:
        if ":" in str(name):
            return False
        raise


def split_settings(name: str | Path) -> tuple[Path, dict[str, str]]:
    """Part `drive.bag?topics=/a,/b` into the file and its settings. A name that exists as it is has none."""
    path, mark, settings = str(name).rpartition("?")
    if exists(name) or not (mark and exists(path)):
        return Path(name), {}
    return Path(path), parsed_settings(settings)


def parsed_settings(text: str) -> dict[str, str]:
    parts = (each.partition("=") for each in re.split(r"&|,(?=\w+=)", text) if each)
    return {key.strip().lower(): value.strip() for key, _, value in parts}


def without_setting(name: str, key: str) -> tuple[str, str | None]:
    """Take one setting out of a name, which may be a URL whose other settings are the camera's own."""
    if exists(name) or not (found := re.search(rf"(?:\?|\?.*?[&,]){key}=([^&,]*)[&,]?", name, re.IGNORECASE)):
        return name, None
    before, after = name[: found.start(1) - len(key) - 1], name[found.end() :]
    return before + after if after else before[:-1], found[1]


def check_settings(path: str | Path, settings: Collection[str], *known: str) -> None:
    if unknown := [name for name in settings if name not in known]:
        raise SemlinkError(f"{path} has no setting {unknown[0]!r}. It takes {', '.join(known) or 'none'}.")
