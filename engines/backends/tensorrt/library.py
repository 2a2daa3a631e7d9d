"""Importing TensorRT, and hearing its errors."""

from collections import deque
from functools import cache
from importlib import import_module, metadata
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
_DLA_ADVICE = "On the board itself, and not in a container, run: sudo apt install nvidia-l4t-dla-compiler"
_OLDEST_DRIVERS = {12: 525, 13: 580}
"""By CUDA's major version."""


def import_tensorrt(library: str) -> ModuleType:
    try:
        module = import_module(library)
    except ImportError as error:
        if "libnvdla_compiler" in str(error):
            raise SemlinkError(f"TensorRT lacks a library ({error}). {_DLA_ADVICE}") from error
        raise SemlinkError(f"TensorRT is missing ({error}). {_ADVICE[library]}") from error
    version = tuple(map(int, module.__version__.split(".")[:2]))
    if library == "tensorrt" and not (version >= _OLDEST and version[0] <= _NEWEST_MAJOR):
        raise SemlinkError(
            f"TensorRT {module.__version__} is installed, and semlink needs 10.3 to 11. On a Jetson, use JetPack 6.1 "
            "or later. Elsewhere, in semlink's checkout, run: pip install '.[gpu]'"
        )
    return module


def check_driver(library: str, driver_version: int) -> None:
    """pip's `tensorrt` is built for the newest CUDA. On an older driver it says only that a factory returned null."""
    built_for = [major for major in _OLDEST_DRIVERS if any(metadata.distributions(name=f"{library}_cu{major}_libs"))]
    if built_for and driver_version // 1000 < (needed := min(built_for)):
        swap = (
            f", or in semlink's checkout run: pip uninstall -y tensorrt tensorrt-cu{needed} tensorrt-cu{needed}-libs "
            f"tensorrt-cu{needed}-bindings && pip install '.[gpu-cu12]'"
        )
        raise SemlinkError(
            f"This TensorRT is built for CUDA {needed}, and NVIDIA's driver here runs CUDA {driver_version // 1000}."
            f"{driver_version % 1000 // 10} at most. Install driver {_OLDEST_DRIVERS[needed]} or later"
            + (swap if library == "tensorrt" and driver_version // 1000 == 12 else ".")
        )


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

        def cause(self, *others: object) -> str:
            """All that it heard, for an error's message."""
            said = (" ".join(str(each).split()).rstrip(".") for each in (*self.messages, *others))
            return "; ".join(dict.fromkeys(said)) or "it gave no reason"

    return ErrorLog()


def speaks_of_memory(text: str) -> bool:
    return any(words in text.lower() for words in ("out of memory", "outofmemory", "insufficient workspace"))
