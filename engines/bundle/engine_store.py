"""Where a bundle's TensorRT engines are kept, and the plan that says how each stage was built."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from ...common.errors import SemlinkError
from ...common.files import staged
from ..stages import GraphKind, Precision
from .bundle import TENSORRT_GRAPHS, Bundle


class Recipe(BaseModel):
    """The options that shape one engine."""

    target: str
    precision: Precision
    workspace_mb: int
    usual_size: tuple[int, int]
    largest_size: tuple[int, int]
    batch: int
    narrow: tuple[str, ...] = ()
    """The float32 tensors that it takes or gives as float16, if it has them."""


_PRECISIONS = {kind: precision for precision, kind in TENSORRT_GRAPHS.items()}
_PLAN = TypeAdapter(dict[str, Recipe])


class EngineStore:
    def __init__(self, bundle: Bundle, library: str) -> None:
        self.folder = bundle.engine_folder / library
        self._bundle = bundle
        self._plan_file = self.folder / "plan.json"

    def plan(self) -> dict[str, Recipe]:
        """The recipe of each stage that `build` has finished."""
        try:
            return _PLAN.validate_json(self._plan_file.read_bytes()) if self._plan_file.is_file() else {}
        except ValidationError as error:
            raise SemlinkError(f"{self._plan_file} is damaged. Delete it, and run `semlink build` again.") from error

    def extend_plan(self, recipes: Mapping[str, Recipe]) -> None:
        with staged(self._plan_file) as scratch:
            scratch.write_bytes(_PLAN.dump_json({**self.plan(), **recipes}, indent=1))

    def path(self, name: str, kinds: Mapping[str, GraphKind], recipe: Recipe, environment: str) -> Path:
        """The name holds the graphs, the options, TensorRT's version and the GPU, so a stale engine is never found.

        `kinds` has the stored graph of each stage in the engine.
        """
        # Precisions that share a graph share its engine.
        recipe = recipe.model_copy(update={"precision": _PRECISIONS[[*kinds.values()][-1]]})
        hashes = " ".join(self._bundle.graph_hash(stage, kind) for stage, kind in kinds.items())
        key = _digest(f"{hashes} {recipe.model_dump_json(exclude_defaults=True)} {environment}".encode())
        return self.folder / f"{name}-{recipe.precision}-{key[:16]}.engine"

    def timing_cache(self, environment: str) -> Path:
        return self.folder / f"timing-{_digest(environment.encode())[:16]}.cache"


def write_sealed(path: Path, data: bytes) -> None:
    """TensorRT trusts its files, and may crash on a damaged one, so each has a checksum beside it."""
    for file, content in ((_seal(path), _digest(data).encode()), (path, data)):
        with staged(file) as scratch:
            scratch.write_bytes(content)


def read_sealed(path: Path) -> bytes | None:
    """Return None for a file that is missing, or is not what was written."""
    if not (path.is_file() and _seal(path).is_file()):
        return None
    data = path.read_bytes()
    return data if _digest(data).encode() == _seal(path).read_bytes() else None


def _seal(path: Path) -> Path:
    return path.with_name(path.name + ".sha256")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
