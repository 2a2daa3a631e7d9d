"""Knowing an output again: whether semlink made it from a file, and nobody has edited it since.

A receipt is a hash of an output's name and content, so it suits any format and adds nothing to the user's folders.
It is kept in an extended attribute, which outlasts a container, and in the user's cache, which still knows a
copy that has lost its attributes. With neither, an output counts as someone else's, which is the safe mistake.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from .files import file_hash

_ATTRIBUTE = "user.semlink.receipt"


def files_of(output: Path) -> list[Path]:
    """The file itself, or a folder's files but the hidden ones. An empty file on its own holds nothing."""
    if output.is_dir():
        return sorted(path for path in output.iterdir() if path.is_file() and not path.name.startswith("."))
    return [output] if output.is_file() and output.stat().st_size else []


def is_remakeable(output: Path) -> bool:
    receipt = _receipt(output)
    with suppress(OSError, AttributeError):
        if os.getxattr(output, _ATTRIBUTE) == receipt.encode():
            return True
    return os.path.exists(_entry(receipt)) and not any(os.path.exists(_entry(mark)) for mark in _live_marks(output))  # noqa: PTH110


def note_remakeable(output: Path) -> None:
    receipt = _receipt(output)
    with suppress(OSError, AttributeError):
        os.setxattr(output, _ATTRIBUTE, receipt.encode())
    with suppress(OSError):
        _entry(_live_marks(output)[0]).unlink(missing_ok=True)
    _enter(receipt)


def note_live(output: Path) -> None:
    """A replay of its recording can make a live output's very bytes, and that twin's receipt must not cover it."""
    with suppress(OSError, AttributeError):
        os.removexattr(output, _ATTRIBUTE)
    for mark in _live_marks(output):
        _enter(mark)


def _receipt(output: Path) -> str:
    return _hashed(output.name, [(path.name, file_hash(path)) for path in files_of(output)])


def _live_marks(output: Path) -> tuple[str, str]:
    """Its place is known from the start, in case of a kill. Its size finds it after a move, without reading hours."""
    return _hashed(str(output.resolve())), _hashed(output.name, sum(path.stat().st_size for path in files_of(output)))


def _hashed(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _entry(name: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache, "semlink", "receipts", name)


def _enter(name: str) -> None:
    with suppress(OSError):
        _entry(name).parent.mkdir(parents=True, exist_ok=True)
        _entry(name).touch()
