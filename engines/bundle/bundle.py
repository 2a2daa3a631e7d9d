"""A bundle: the folder that holds one set of weights as graphs, with all that runs and checks them."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import BaseModel, Field, ValidationError

from ...common.errors import SemlinkError
from ...common.files import file_hash, staged
from ..chains import Chain
from ..parts.link import CHAINS, SMALLEST_SIZE, PaperRatio, Preset, PresetName, Yolo
from ..parts.sound import SoundPreset
from ..stages import Precision, Side, Stage

BUNDLE_VERSION = 1
SHIPPED_BUNDLE = Path(__file__).parents[1] / "shipped" / "edge"
MANIFEST = "manifest.json"
CHECKPOINT = "checkpoint.safetensors"
ENTROPY_TABLES = "entropy.npz"
REFERENCE_TENSORS = "reference.npz"
CALIBRATION_REPORT = "calibration.json"
RADIO_FOLDER = "radio"
OBJECTS_FOLDER = "objects"
LEVELS_TABLE = "levels.npz"
SOUND_FOLDER = "sound"
VOCABULARY = "vocabulary.npz"
TOKENIZER = "tokenizer.json"

GraphKind = Literal["fp32", "fp16", "int8", "int8-tensorrt"]
"""A CPU and TensorRT each want INT8 in a dialect that the other runs slowly or not at all."""
TENSORRT_GRAPHS: Mapping[Precision, GraphKind] = {"int8": "int8-tensorrt", "fp16": "fp16", "fp32": "fp32"}
Lengths = dict[str, int]
"""The length of each named axis."""
Files = Mapping[str, bytes | Path]
"""By name in the bundle. A path is a scratch file, too large for memory, that is moved into place."""
_WIDER: dict[GraphKind, GraphKind] = {"int8": "fp32", "int8-tensorrt": "fp16", "fp16": "fp32"}


class _Versioned(BaseModel):
    version: int = BUNDLE_VERSION


class Manifest(_Versioned):
    preset: PresetName
    weights_id: str = Field(pattern="^[0-9a-f]{8}$")
    """Names the codec's weights and tables, on which a stream depends. It leaves out detector and concealer."""
    paper_ratio: PaperRatio | None = None
    untrained: bool = False
    """Whether any network has random weights."""
    yolo: Yolo | None = None
    has_concealer: bool = False
    sides: list[Side] = ["transmitter", "receiver"]
    files: dict[str, str] = Field(default_factory=dict)
    """Each file's path in the bundle, and its SHA-256."""
    precisions: dict[GraphKind, dict[str, Precision]] = Field(default_factory=dict)
    """For each calibrated kind of graph and each stage, the precision that most of its weights ended up in."""


class _Part(BaseModel):
    part: str = "link"


_Manifest = TypeVar("_Manifest", bound=Manifest)


def read_manifest(folder: Path, manifest_type: type[_Manifest]) -> _Manifest:
    text = (folder / MANIFEST).read_bytes()
    try:
        if (version := _Versioned.model_validate_json(text).version) > BUNDLE_VERSION:
            raise SemlinkError(f"{folder} has bundle format {version}, newer than this release. Upgrade semlink.")
        return manifest_type.model_validate_json(text)
    except ValidationError as error:
        raise SemlinkError(f"{folder / MANIFEST} is not a bundle's manifest. Export the bundle again.") from error


def part_in(folder: Path) -> str | None:
    """The part that the manifest in this very folder describes."""
    try:
        return _Part.model_validate_json((folder / MANIFEST).read_bytes()).part
    except (OSError, ValidationError):
        return None


def is_sound_folder(folder: Path) -> bool:
    return part_in(folder) == "sound"


def graph_file(stage: str, kind: GraphKind) -> str:
    return f"{kind}/{stage}.onnx"


def data_file(stage: str, kind: GraphKind) -> str:
    """Where a graph over 2 GB keeps its weights."""
    return f"{kind}/{stage}.data"


def array_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


class Bundle:
    subfolder: ClassVar[str] = ""
    """Where this part lies in a whole bundle."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._whole_files: set[str] = set()

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "Bundle":
        """Open the bundle in `folder`, or else the shipped one."""
        folder = SHIPPED_BUNDLE if folder is None else Path(folder)
        has_manifest = (folder / MANIFEST).is_file()
        if is_sound_folder(folder if has_manifest else folder / SOUND_FOLDER):
            raise SemlinkError(
                f"{folder} holds only sound, and no stereo link. Use a bundle that has one, which "
                "`semlink export --part link` writes."
            )
        if part_in(folder) == "radio":
            raise SemlinkError(f"{folder} is the channel codec of a bundle. Give the folder that holds it.")
        if part_in(folder) == "objects":
            raise SemlinkError(f"{folder} is the 3D detector of a bundle. Give the folder that holds it.")
        if not has_manifest and part_in(folder / OBJECTS_FOLDER):
            raise SemlinkError(f"{folder} has no stereo link. Add it with: semlink export --part link --out {folder}")
        if not has_manifest:
            raise SemlinkError(f"{folder} is not a bundle: it has no {MANIFEST}. `semlink export` writes one.")
        return cls(folder, read_manifest(folder, Manifest))

    @property
    def preset(self) -> Preset:
        return Preset(self.manifest.paper_ratio, self.manifest.yolo, self.manifest.has_concealer)

    @property
    def sound(self) -> SoundPreset:
        raise self._is_no_sound()

    @property
    def features_id(self) -> int:
        """Names the weights of the sound's video encoder."""
        raise self._is_no_sound()

    @property
    def weights_id(self) -> int:
        return int(self.manifest.weights_id, 16)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.manifest.precisions)

    @property
    def engine_folder(self) -> Path:
        return user_cache_path("semlink") / self.subfolder if self.is_shipped else self.folder

    @property
    def is_shipped(self) -> bool:
        return self.folder.resolve() == (SHIPPED_BUNDLE / self.subfolder).resolve()

    @property
    def declared_stages(self) -> dict[str, Stage]:
        """Those of its preset, whichever sides it has."""
        return self.preset.stages

    @property
    def declared_sides(self) -> tuple[Side, ...]:
        declared = {stage.side for stage in self.declared_stages.values()}
        return tuple(side for side in get_args(Side) if side in declared)

    def stages(self, *sides: Side) -> dict[str, Stage]:
        """The stages of these sides, or else all that the bundle has."""
        for side in sides:
            if side not in self.manifest.sides:
                raise SemlinkError(f"{self.folder} has no {side}. Use the whole bundle that it was cut from.")
        wanted = sides or self.manifest.sides
        return {name: stage for name, stage in self.declared_stages.items() if stage.side in wanted}

    def chains(self, *sides: Side) -> dict[str, Chain]:
        """Likewise."""
        stages = self.stages(*sides).values()
        return {chain.name: chain for chain in CHAINS if all(stage in stages for stage in chain.stages)}

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """What an engine is tuned for, and a stage is timed and sized at."""
        return self.preset.axis_lengths(pairs, *size)

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        """The shortest and the longest axes that an engine takes."""
        return self.preset.axis_lengths(1, *SMALLEST_SIZE), self.preset.longest_axes(pairs, *largest_size)

    def stored_kind(self, stage: str, kind: GraphKind) -> GraphKind:
        """The graph that serves for `kind`. A sound stage that calibration left wholly wider has no copy of its own."""
        return kind

    def graph(self, stage: str, kind: GraphKind) -> bytes:
        """A whole ONNX model, unless `data_folder` holds its weights."""
        return self.read(graph_file(stage, self.stored_kind(stage, kind)))

    def data_folder(self, stage: str, kind: GraphKind) -> Path | None:
        """The folder with the graph's external data, if it has any."""
        name = data_file(stage, self.stored_kind(stage, kind))
        return self.checked_path(name).parent if name in self.manifest.files else None

    def graph_hash(self, stage: str, kind: GraphKind) -> str:
        """It changes with the graph and with its weights, wherever those are stored."""
        return self.manifest.files.get(graph_file(stage, kind), "")

    def precision(self, stage: str, kind: GraphKind) -> Precision:
        """What a graph really runs in, since calibration keeps the layers that cost too much in a wider type."""
        return self.manifest.precisions.get(kind, {}).get(stage, "fp32")

    def read(self, name: str) -> bytes:
        path = self.folder / name
        if not path.is_file() or hashlib.sha256(data := path.read_bytes()).hexdigest() != self.manifest.files.get(name):
            raise _differs(path)
        return data

    def checked_path(self, name: str) -> Path:
        """For a file that is too large to read whole. Hashing it takes seconds, so that is done once."""
        path = self.folder / name
        if name not in self._whole_files and not (path.is_file() and file_hash(path) == self.manifest.files.get(name)):
            raise _differs(path)
        self._whole_files.add(name)
        return path

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        with np.load(io.BytesIO(self.read(name)), allow_pickle=False) as arrays:
            return dict(arrays)

    def write(self, files: Files) -> None:
        """Add or replace files, and save the manifest last."""
        for name, content in files.items():
            self._save(name, content)
            self.manifest.files[name] = file_hash(self.folder / name)
        self._save(MANIFEST, self.manifest.model_dump_json(indent=2).encode() + b"\n")

    def delete(self, names: Iterable[str]) -> None:
        """Remove files that the manifest no longer lists."""
        for name in names:
            # The names come from a file, so they may lead anywhere.
            if (self.folder / name).resolve().is_relative_to(self.folder.resolve()):
                (self.folder / name).unlink(missing_ok=True)

    def _save(self, name: str, content: bytes | Path) -> None:
        with staged(self.folder / name) as scratch:
            if isinstance(content, Path):
                shutil.move(content, scratch)
            else:
                scratch.write_bytes(content)

    def _is_no_sound(self) -> SemlinkError:
        return SemlinkError(f"{self.folder} was opened for its stereo link. Open its sound with `open_sound_backend`.")


class SharingBundle(Bundle):
    """One whose graphs may refer to its checkpoint for their weights, and may stand in for narrower ones."""

    def stored_kind(self, stage: str, kind: GraphKind) -> GraphKind:
        while kind != "fp32" and self.is_calibrated and graph_file(stage, kind) not in self.manifest.files:
            kind = _WIDER[kind]
        return kind

    def graph(self, stage: str, kind: GraphKind) -> bytes:
        graph = super().graph(stage, kind)
        if CHECKPOINT.encode() not in graph:
            return graph
        from .shared_weights import restored  # Importing onnx would slow every start.

        return restored(graph, self._checkpoint)

    def graph_hash(self, stage: str, kind: GraphKind) -> str:
        kind = self.stored_kind(stage, kind)
        names = (graph_file(stage, kind), data_file(stage, kind), CHECKPOINT)
        return hashlib.sha256(" ".join(self.manifest.files.get(name, "") for name in names).encode()).hexdigest()

    @cached_property
    def _checkpoint(self) -> bytes:
        return self.read(CHECKPOINT)


def _differs(path: Path) -> SemlinkError:
    return SemlinkError(f"{path} is missing, or differs from the manifest. Copy or export the bundle again.")
