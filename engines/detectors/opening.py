"""Any detector, by its name, as a part that a backend loads."""

import hashlib
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from ...common.errors import SemlinkError
from ...common.files import staged
from ..backend import CPU_BACKEND, Backend, backend_for
from ..bundle.bundle import REFERENCE_TENSORS, Bundle, array_bytes, graph_file, parts_in
from ..parts.detector import DETECTOR, STAGE, DetectorManifest
from ..runner import Tensors

DetectorName = str | os.PathLike[str]
"""An ONNX file, a folder from `export` or `teach`, or the name or folder of a Hugging Face model."""
HUB_GRAPH = "model.onnx"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)(?<!\.pt)(?<!\.pth)(?<!\.engine)", re.IGNORECASE)
_log = logging.getLogger(__name__)


class ReadDetector(Bundle):
    """A user's file as a part in FP32. It lies in memory, and only its engines are kept, in the user's cache."""

    def __init__(self, origin: Path, manifest: DetectorManifest, graph: bytes, reference: Tensors) -> None:
        self._files = {graph_file(STAGE, "fp32"): graph, REFERENCE_TENSORS: array_bytes(reference)}
        manifest.files = {name: hashlib.sha256(data).hexdigest() for name, data in self._files.items()}
        manifest.weights_id = manifest.files[graph_file(STAGE, "fp32")][:8]
        super().__init__(origin, manifest)

    @property
    def engine_folder(self) -> Path:
        return user_cache_path("semlink") / "detectors" / self.manifest.weights_id

    def read(self, name: str) -> bytes:
        return self._files[name]

    def reference(self) -> Tensors:
        return self.arrays(REFERENCE_TENSORS)


def read_detector(name: DetectorName, view_size: tuple[int, int] | None = None) -> ReadDetector:
    """One of someone else's design. If it takes pictures of any size, its input gets the shape of `view_size`."""
    from .files import read_file  # Importing onnx would slow every start.

    path = Path(name)
    if (path / "config.json").is_file() or (not path.exists() and _HUB_NAME.fullmatch(os.fspath(name))):
        path = _hub_graph(os.fspath(name), view_size)
    elif path.is_dir():
        raise SemlinkError(f"{path} holds no detector from `semlink teach` or `export`, and no Hugging Face model.")
    elif not path.is_file():
        raise SemlinkError(f"There is no file {path}.")
    return ReadDetector(Path(name), *read_file(path, view_size))


def detector_backend(beside: Backend, name: DetectorName | None, view_size: tuple[int, int] | None = None) -> Backend:
    """Open it in the way that `beside` was opened. No name means the bundle's own, or else the shipped one."""
    if name is None:
        return beside.sibling(DETECTOR, or_shipped=True)
    if not isinstance(name, str | os.PathLike):
        raise SemlinkError(f'detector must be a file, a folder, a model\'s name or "none"; got {name!r}.')
    if parts_in(Path(name)):
        return beside.for_bundle(Bundle.open(name, DETECTOR))
    read = read_detector(name, view_size)
    if obstacle := beside.obstacle(read):
        _log.warning("%s runs on this machine's CPU, and not on %s: %s.", name, beside.name, obstacle)
        return backend_for(read, CPU_BACKEND)
    return beside.for_bundle(read)


def _hub_graph(name: str, view_size: tuple[int, int] | None) -> Path:
    """A Hugging Face model's ONNX file, made once and kept in the user's cache. `name` is the hub's, or a folder."""
    folder = Path(name)
    for own in (folder / HUB_GRAPH, folder / "onnx" / HUB_GRAPH):
        if own.is_file():
            return own
    stamps = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in sorted(folder.glob("*"))]
    shape = view_size and round(view_size[0] / view_size[1], 1)
    key = repr((str(folder.resolve()) if stamps else name, stamps, shape))
    made = user_cache_path("semlink") / "detectors" / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (made / HUB_GRAPH).is_file():
        _log.warning("Converting %s to ONNX. That is done once, and may take a minute.", name)
        with staged(made) as scratch:
            # In a process of its own, so that PyTorch's memory does not stay with the transmitter.
            command = [sys.executable, "-m", "semlink.export.importers.hub", name, str(scratch)]
            done = subprocess.run([*command, *map(str, view_size or ())], capture_output=True, text=True, check=False)
            if done.returncode:
                raise SemlinkError(done.stderr.strip().rpartition("\n")[2] or f"Converting {name} ran out of memory.")
    return made / HUB_GRAPH
