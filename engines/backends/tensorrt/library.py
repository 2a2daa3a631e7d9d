"""Importing TensorRT, and hearing its errors."""

from collections import deque
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from ....common.errors import SemlinkError

_OLDEST, _NEWEST_MAJOR = (10, 3), 11
_ADVICE = {
    "tensorrt": (
        "On a Jetson, make the environment with `python3 -m venv --system-site-packages`, so that it sees JetPack's. "
        "Elsewhere, in semlink's checkout, run: pip install '.[gpu]'"
    ),
    "tensorrt_rtx": "In semlink's checkout, run: pip install '.[rtx]'",
}


def import_tensorrt(library: str) -> ModuleType:
    try:
        module = import_module(library)
    except ImportError as error:
        raise SemlinkError(f"TensorRT is missing ({error}). {_ADVICE[library]}") from error
    version = tuple(map(int, module.__version__.split(".")[:2]))
    if library == "tensorrt" and not (version >= _OLDEST and version[0] <= _NEWEST_MAJOR):
        raise SemlinkError(
            f"TensorRT {module.__version__} is installed, and semlink needs 10.3 to 11. On a Jetson, use JetPack 6.1 "
            "or later. Elsewhere, in semlink's checkout, run: pip install '.[gpu]'"
        )
    return module


@cache
def error_log(trt: ModuleType) -> Any:
    """A logger that prints nothing, and keeps the latest errors in `messages`. TensorRT takes one for a process."""

    class ErrorLog(trt.ILogger):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.messages: deque[str] = deque(maxlen=8)

        def log(self, severity: Any, msg: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.messages.append(" ".join(msg.split()))

    return ErrorLog()


def speaks_of_memory(text: str) -> bool:
    return any(words in text.lower() for words in ("out of memory", "outofmemory", "insufficient workspace"))
