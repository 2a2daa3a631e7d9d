"""Which of the targets this machine is."""

from pathlib import Path

from ....common.errors import SemlinkError
from ...targets import GPU_TARGETS, Target
from .cuda import open_cuda

_DEVICE_MODEL = Path("/proc/device-tree/model")


def jetson_model() -> str | None:
    """A container hides the board's name. There a Jetson is known by its GPU, which shares the processor's memory."""
    model = _DEVICE_MODEL.read_text(errors="replace").strip("\0\n ") if _DEVICE_MODEL.is_file() else ""
    if "NVIDIA" in model or "Jetson" in model:
        return model
    try:
        cuda = open_cuda()
    except SemlinkError:
        return None
    cuda.close()
    return cuda.gpu if cuda.is_integrated else None


def this_machine() -> Target:
    """A Jetson that does not say which it is counts as the smallest."""
    model = jetson_model()
    usual = GPU_TARGETS["orin-nano" if model else "server"]
    return next((each for each in GPU_TARGETS.values() if each.board and each.board in (model or "")), usual)
