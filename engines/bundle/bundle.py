"""A bundle: the folder that holds one part's weights as graphs, with all that runs and checks them."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import ValidationError

from ...common.errors import SemlinkError
from ...common.files import file_hash, staged
from ..chains import Chain
from ..parts.link import LINK, Preset
from ..parts.part import BUNDLE_VERSION, Layout, Manifest, ManifestHead, Part
from ..parts.table import PARTS, part_named
from ..stages import GraphKind, Precision, Side, Stage

SHIPPED = Path(__file__).parents[1] / "shipped"
SHIPPED_BUNDLE = SHIPPED / "edge"
MANIFEST = "manifest.json"
CHECKPOINT = "checkpoint.safetensors"
REFERENCE_TENSORS = "reference.npz"
CALIBRATION_REPORT = "calibration.json"

TENSORRT_GRAPHS: Mapping[Precision, GraphKind] = {"int8": "int8-tensorrt", "fp16": "fp16", "fp32": "fp32"}
Files = Mapping[str, bytes | Path]
"""By name in the bundle. A path is a scratch file, too large for memory, that is moved into place."""
_WIDER: dict[GraphKind, GraphKind] = {"int8": "fp32", "int8-tensorrt": "fp16", "fp16": "fp32"}
_Layout = TypeVar("_Layout", bound=Layout)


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
    """One part of what a bundle's folder holds."""

    def __init__(self, folder: Path, manifest: Manifest, part: Part | None = None) -> None:
        self.folder = folder
        self.manifest = manifest
        self.part = part or PARTS[manifest.part]
        self.is_lodger = False
        """Whether `folder` is the outer part's, among whose files an earlier release kept this one."""
        self._whole_files: set[str] = set()

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None, part: Part = LINK) -> "Bundle":
        """Open a part of the bundle in `folder`, which may also be the part's own. No folder means the shipped one."""
        given = SHIPPED_BUNDLE if folder is None else Path(folder)
        held = parts_in(given)
        if held.get(LINK) and (lodged := _lodged(given, part)):
            bundle = cls(given, lodged, part)
            bundle.is_lodger = True
            return bundle
        if part in held:
            return cls(held[part], _read_manifest(held[part], part), part)
        check_is_outer(given)
        if held:
            raise SemlinkError(
                f"{given} has no {part.title}. Add it with: semlink export --part {part.name} --out {given}"
            )
        raise SemlinkError(f"{given} is not a bundle: it has no {MANIFEST}. `semlink export` writes one.")

    def sibling(self, part: Part, *, or_shipped: bool = False) -> "Bundle":
        """Another part of the same bundle. `or_shipped` is for one on which no stream depends, where this has none."""
        outer = self.folder if self.part.is_outer or self.is_lodger else self.folder.resolve().parent
        other = Bundle.open(None if or_shipped and part not in parts_in(outer) else outer, part)
        for inner, link in ((self, other), (other, self)):
            if link.part.is_outer and inner.manifest.link_id not in (None, link.manifest.weights_id):
                raise SemlinkError(f"{inner.folder} was made for another link's weights. Export the bundle again.")
        return other

    @property
    def layout(self) -> Layout:
        return self.part.layout(self.manifest)

    def layout_as(self, expected: type[_Layout]) -> _Layout:
        """For code that serves one part, and needs what only its layout has."""
        if not isinstance(layout := self.layout, expected):
            raise SemlinkError(f"{self.folder} was opened for its {self.part.title}, which cannot serve here.")
        return layout

    @property
    def preset(self) -> Preset:
        return self.layout_as(Preset)

    @property
    def stream_weights_id(self) -> int | None:
        """Names those of its weights on which streams depend, if any do."""
        return int(getattr(self.manifest, self.part.stream_weights[0]), 16) if self.part.stream_weights else None

    @property
    def weights_id(self) -> int:
        return int(self.manifest.weights_id, 16)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.manifest.precisions)

    @property
    def engine_folder(self) -> Path:
        if not self.is_shipped:
            return self.folder
        folder, usual = self.folder.resolve(), SHIPPED_BUNDLE.resolve()
        return user_cache_path("semlink") / folder.relative_to(usual if folder.is_relative_to(usual) else usual.parent)

    @property
    def is_shipped(self) -> bool:
        return self.folder.resolve().is_relative_to(SHIPPED.resolve())

    @property
    def declared_sides(self) -> tuple[Side, ...]:
        """Those of its layout, whichever it was cut to."""
        declared = {stage.side for stage in self.layout.stages.values()}
        return tuple(side for side in get_args(Side) if side in declared)

    def stages(self, *sides: Side) -> dict[str, Stage]:
        """The stages of these sides, or else all that the bundle has."""
        for side in sides:
            if side not in self.manifest.sides:
                raise SemlinkError(f"{self.folder} has no {side}. Use the whole bundle that it was cut from.")
        wanted = sides or self.manifest.sides
        return {name: stage for name, stage in self.layout.stages.items() if stage.side in wanted}

    def chains(self, *sides: Side) -> dict[str, Chain]:
        """Likewise."""
        stages = self.stages(*sides).values()
        return {chain.name: chain for chain in self.layout.chains if all(stage in stages for stage in chain.stages)}

    def stored_kind(self, stage: str, kind: GraphKind) -> GraphKind:
        """The graph that serves for `kind`. A stage that calibration left wholly wider may have no copy of its own."""
        while kind != "fp32" and self.is_calibrated and graph_file(stage, kind) not in self.manifest.files:
            kind = _WIDER[kind]
        return kind

    def graph(self, stage: str, kind: GraphKind) -> bytes:
        """A whole ONNX model, unless `data_folder` holds its weights."""
        graph = self.read(graph_file(stage, self.stored_kind(stage, kind)))
        if CHECKPOINT.encode() not in graph:
            return graph
        from .external_data import restored  # Importing onnx would slow every start.

        return restored(graph, CHECKPOINT, self._checkpoint)

    def data_folder(self, stage: str, kind: GraphKind) -> Path | None:
        """The folder with the graph's external data, if it has any."""
        name = data_file(stage, self.stored_kind(stage, kind))
        return self.checked_path(name).parent if name in self.manifest.files else None

    def graph_hash(self, stage: str, kind: GraphKind) -> str:
        """It changes with the graph and with its weights, wherever those are stored."""
        kind, files = self.stored_kind(stage, kind), self.manifest.files
        hashes = [files.get(name, "") for name in (graph_file(stage, kind), data_file(stage, kind), CHECKPOINT)]
        has_weights_elsewhere = self.layout.shares_weights or data_file(stage, kind) in files
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest() if has_weights_elsewhere else hashes[0]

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
        """Add or replace files, and save the manifest last. A lodger moves to a folder of its own for that."""
        if self.is_lodger:
            files = {**{name: self.read(name) for name in self.manifest.files}, **files}
            self.folder, self.is_lodger = self.folder / self.part.folder, False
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

    @cached_property
    def _checkpoint(self) -> bytes:
        return self.read(CHECKPOINT)


def open_parts(folder: Path | None = None, choice: str | None = None) -> dict[str, Bundle]:
    """Open the chosen part, or else all that the folder has, by name. No folder means the shipped bundle."""
    parts = list(parts_in(folder or SHIPPED_BUNDLE)) if choice is None else [part_named(choice)]
    return {part.name: Bundle.open(folder, part) for part in parts or [LINK]}


def terms_text(bundles: Iterable[Bundle]) -> str:
    """semlink knows only the terms of its own weights."""
    if bound := [each.part.name for each in bundles if each.manifest.non_commercial]:
        return f"Not for commercial use, as they hold or were trained from shipped weights: {', '.join(bound)}."
    return "No part holds shipped weights, so only the terms of your own data and networks apply."


def shipped_bundles(part: Part = LINK) -> dict[int | None, Bundle]:
    """By the id of the streams that need them. Those of earlier releases stay beside the newest."""
    bundles = (Bundle.open(folder, part) for folder in sorted(SHIPPED.iterdir()) if part in parts_in(folder))
    return {bundle.stream_weights_id: bundle for bundle in bundles}


def parts_in(folder: Path) -> dict[Part, Path]:
    """The parts that a folder holds, each with its own folder."""
    if inner := _inner_part(folder):
        return {inner: folder}
    places = {part: folder if _lodged(folder, part) else folder / part.folder for part in PARTS.values()}
    return {part: place for part, place in places.items() if (place / MANIFEST).is_file()}


def _lodged(folder: Path, part: Part) -> Manifest | None:
    if not part.lodger or (folder / part.folder / MANIFEST).is_file():
        return None
    try:
        return part.lodger(LINK.manifest_type.model_validate_json((folder / MANIFEST).read_bytes()))
    except (OSError, ValidationError):
        return None


def check_is_outer(folder: Path) -> None:
    if inner := _inner_part(folder):
        raise SemlinkError(f"{folder} is the {inner.title} of a bundle. Give the folder that holds it.")


def _inner_part(folder: Path) -> Part | None:
    """The part, other than the outer one, that the manifest in this very folder describes."""
    try:
        part = PARTS.get(ManifestHead.model_validate_json((folder / MANIFEST).read_bytes()).part)
    except (OSError, ValidationError):
        return None
    return part if part and not part.is_outer else None


def _read_manifest(folder: Path, part: Part) -> Manifest:
    text = (folder / MANIFEST).read_bytes()
    try:
        if (head := ManifestHead.model_validate_json(text)).version > BUNDLE_VERSION:
            raise SemlinkError(f"{folder} has bundle format {head.version}, newer than this release. Upgrade semlink.")
        if head.part != part.name:
            raise SemlinkError(f"{folder} holds the part {head.part!r}, where the {part.title} belongs.")
        return part.manifest_type.model_validate_json(text)
    except ValidationError as error:
        raise SemlinkError(f"{folder / MANIFEST} is not a bundle's manifest. Export the bundle again.") from error


def _differs(path: Path) -> SemlinkError:
    return SemlinkError(f"{path} is missing, or differs from the manifest. Copy or export the bundle again.")
