"""What this machine has, what works on it, and how to mend what does not."""

import platform
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ..common.errors import SemlinkError
from ..common.progress import progress
from .backend import CPU_BACKEND, backend_for, backend_names
from .backends.cpu.library import import_fault
from .backends.providers import SWAP_TO_GPU
from .backends.tensorrt.backend import TensorRtBackend
from .backends.tensorrt.lane import Lane
from .backends.tensorrt.machine import jetson_model, this_machine
from .bundle.bundle import Bundle, open_parts, terms_text
from .parts.table import PARTS

_VERSIONS_OF = (
    *("semlink", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "opencv-python-headless", "av", "torch"),
    *("tensorrt", "tensorrt-cu12", "tensorrt-rtx", "cuda-bindings", "pycuda"),
)
_OPENCVS = ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "absent", "problem"]
    """`absent` is something optional that this machine lacks."""
    detail: str
    """Unless all is well, it ends with the fix."""


def diagnose(folder: Path | None = None) -> list[Finding]:
    """The machine, each backend on the bundle's first part, and then each inner part."""
    parts = open_parts(folder)
    bundle = next(iter(parts.values()))
    versions = package_versions()
    listed = ", ".join(f"{name} {versions[name]}" for name in _VERSIONS_OF if name in versions)
    findings = [
        Finding("system", "ok", f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"),
        Finding("packages", "ok", listed),
        *clashes(versions),
    ]
    if fault := import_fault():
        # A Jetson that sends with TensorRT has no need of it.
        findings.append(Finding("ONNX Runtime", "absent" if jetson_model() else "problem", fault))
    findings += [gpu := _gpu(), *_jetson()]
    for name in backend_names():
        progress(f"Trying {name}")
        findings.append(_backend(name, bundle, has_gpu=gpu.state == "ok"))
    findings += [diagnose_part(name, parts.get(name)) for name, part in PARTS.items() if not part.is_outer]
    return [*findings, Finding("terms", "ok", terms_text(parts.values()))]


def package_versions() -> dict[str, str]:
    first_found = {name: next(iter(metadata.distributions(name=name)), None) for name in {*_VERSIONS_OF, *_OPENCVS}}
    return {name: found.version for name, found in sorted(first_found.items()) if found}


def hardware() -> list[Finding]:
    """The GPU, then whether this is a Jetson, and if so its power mode."""
    return [_gpu(), *_jetson()]


def diagnose_part(part: str, bundle: Bundle | None) -> Finding:
    """Whether it runs on the backend that it gets by default."""
    if bundle is None:
        return Finding(part, "absent", f"This bundle has none. `semlink export --part {part}` adds it.")
    try:
        backend, stage = backend_for(bundle), next(iter(bundle.stages().values()))
        backend.runner(stage).close()
    except SemlinkError as error:
        return Finding(part, "absent" if str(error) == import_fault() else "problem", str(error))
    weights = ", with untrained weights" if bundle.manifest.untrained else ""
    return Finding(part, "ok", f"The {bundle.manifest.preset} preset ran {stage.name} on {backend.name}{weights}.")


def clashes(versions: dict[str, str]) -> Iterator[Finding]:
    """`versions` holds the installed packages."""
    if "onnxruntime" in versions and "onnxruntime-gpu" in versions:
        yield Finding("ONNX Runtime", "problem", f"The CPU and GPU packages overwrite each other. Run: {SWAP_TO_GPU}")
    if len(opencvs := [name for name in _OPENCVS if name in versions]) > 1:
        fix = f"pip uninstall -y {' '.join(opencvs)} && pip install {opencvs[0]}"
        yield Finding("OpenCV", "problem", f"{len(opencvs)} packages overwrite each other's cv2. Run: {fix}")
    is_jetpack_6_build = versions.get("onnxruntime-gpu", "").startswith("1.23.") and jetson_model()
    if is_jetpack_6_build and not versions.get("numpy", "").startswith("1."):
        yield Finding("NumPy", "problem", "JetPack 6's onnxruntime-gpu needs NumPy 1. Run: pip install 'numpy<2'")


def _gpu() -> Finding:
    try:
        lane = Lane()
    except SemlinkError as error:
        return Finding("GPU", "problem" if jetson_model() else "absent", str(error))
    lane.close()
    graphs = "; it has no CUDA graphs, which cuda-bindings would give" if lane.cuda.name == "pycuda" else ""
    return Finding("GPU", "ok", f"{lane.cuda.gpu}, through {lane.cuda.name}{graphs}")


def _jetson() -> Iterator[Finding]:
    if not (model := jetson_model()):
        yield Finding("Jetson", "absent", "This is not one.")
        return
    yield Finding("Jetson", "ok", f"{model}, which is --target {this_machine().name}")
    if shutil.which("nvpmodel"):
        answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False).stdout
        mode = next((line.partition(":")[2].strip() for line in answer.splitlines() if "Power Mode" in line), "unknown")
        advice = "" if mode.startswith("MAXN") else "; for full speed, choose a MAXN mode with `sudo nvpmodel -m`"
        yield Finding("power mode", "ok", mode + advice)
    else:
        yield Finding("power mode", "absent", "nvpmodel is not here, as in a container. Run `nvpmodel -q` on the host.")


def _backend(name: str, bundle: Bundle, *, has_gpu: bool) -> Finding:
    """A backend works if it loads a stage and that gives the reference outputs."""
    subject = f"backend {name}"
    try:
        backend = backend_for(bundle, name)
        stage = next(iter(bundle.stages().values()))
        if isinstance(backend, TensorRtBackend):
            backend.environment  # noqa: B018 - it needs a GPU, and a driver that is new enough.
            Lane().close()
            if stage.name not in backend.store.plan():
                target = backend.default_target().name
                return Finding(subject, "absent", f"It has no engines yet. Run: semlink build --target {target}")
        backend.runner(stage).close()
    except SemlinkError as error:
        needs_tensorrt = name == "tensorrt" and (jetson_model() or (has_gpu and find_spec(name)))
        should_work = needs_tensorrt or (name == CPU_BACKEND and not import_fault())
        return Finding(subject, "problem" if should_work else "absent", str(error))
    return Finding(subject, "ok", f"It ran {stage.name} in {backend.precision}. It takes {', '.join(backend.graphs)}.")
