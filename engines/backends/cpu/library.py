"""Importing ONNX Runtime, which is done only to run it: on some Jetsons the import aborts the process."""

import platform
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ....common.errors import SemlinkError

_PACKAGE = "onnxruntime"
_OFFLINE_CORES = Path("/sys/devices/system/cpu/offline")


def import_onnxruntime() -> ModuleType:
    if sys.modules.get(_PACKAGE) is None and (_PACKAGE in sys.modules or _may_abort()) and (fault := import_fault()):
        raise SemlinkError(fault)
    return import_module(_PACKAGE)


@cache
def import_fault() -> str | None:
    """Try the import in another process. If that fails, no library in this one is allowed to make it."""
    done = subprocess.run([sys.executable, "-c", f"import {_PACKAGE}"], capture_output=True, text=True, check=False)
    if not done.returncode:
        return None
    sys.modules.setdefault(_PACKAGE, None)  # type: ignore[arg-type]
    cause = "".join(done.stderr.strip().splitlines()[-1:])[-200:].rstrip(".") or f"status {done.returncode}"
    if done.returncode > 0:
        return f"ONNX Runtime cannot be imported ({cause}). Run: pip install --force-reinstall onnxruntime"
    return (
        f"ONNX Runtime crashes when it is imported ({cause}). On a Jetson it does so while some cores are offline. "
        "Choose a power mode with all cores, with `sudo nvpmodel -m`, or build and use --backend tensorrt."
    )


def _may_abort() -> bool:
    return platform.machine() == "aarch64" and _OFFLINE_CORES.is_file() and bool(_OFFLINE_CORES.read_text().strip())
