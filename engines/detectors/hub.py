"""A Hugging Face detection model's ONNX file, which is made once and kept in the user's cache."""

import hashlib
import logging
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from ...common.errors import SemlinkError
from ...common.files import staged

GRAPH = "model.onnx"
_log = logging.getLogger(__name__)


def hub_graph(name: str, view_size: tuple[int, int] | None) -> Path:
    """`name` is the hub's, or a folder with a model's files."""
    folder = Path(name)
    for own in (folder / GRAPH, folder / "onnx" / GRAPH):
        if own.is_file():
            return own
    stamps = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in sorted(folder.glob("*"))]
    shape = view_size and round(view_size[0] / view_size[1], 1)
    key = repr((str(folder.resolve()) if stamps else name, stamps, shape))
    made = user_cache_path("semlink") / "detectors" / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (made / GRAPH).is_file():
        _log.warning("Converting %s to ONNX. That is done once, and may take a minute.", name)
        with staged(made) as scratch:
            # In a process of its own, so that PyTorch's memory does not stay with the transmitter.
            command = [sys.executable, "-m", "semlink.export.importers.hub", name, str(scratch)]
            done = subprocess.run([*command, *map(str, view_size or ())], capture_output=True, text=True, check=False)
            if done.returncode:
                raise SemlinkError(done.stderr.strip().rpartition("\n")[2] or f"Converting {name} ran out of memory.")
    return made / GRAPH
