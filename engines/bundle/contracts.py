"""Each stage's declaration, with what its tensors hold, for those who bring a network of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import SemlinkError
from ..parts.part import Part
from ..parts.table import PARTS, part_named
from ..runner import Tensors
from ..stages import Side, Stage, TensorSpec
from .bundle import REFERENCE_TENSORS, open_parts


@dataclass(frozen=True)
class TensorContract:
    name: str
    dtype: str
    shape: tuple[str | int, ...]
    holds: str
    """Its meaning, unit and range."""
    sample_range: tuple[float, float] | None
    """In the bundle's reference tensors, if there is a bundle."""


@dataclass(frozen=True)
class StageContract:
    name: str
    part: str
    side: Side
    inputs: list[TensorContract]
    outputs: list[TensorContract]
    fp32_tolerance: float
    fp16_tolerance: float
    int8_tolerance: float


def stage_contracts(
    folder: Path | None = None, part: str | None = None, preset: str | None = None
) -> list[StageContract]:
    """Of a bundle, by default the shipped one, or else of a preset that ships no weights."""
    if folder and preset:
        raise SemlinkError("A bundle has its own preset. Leave --preset out.")
    if preset in (None, "edge"):
        return [
            contract
            for bundle in open_parts(folder, part).values()
            for contract in _contracts(bundle.part, bundle.stages(), bundle.arrays(REFERENCE_TENSORS))
        ]
    parts = [each for each in ([part_named(part)] if part else PARTS.values()) if preset in each.unshipped]
    if not parts:
        raise SemlinkError(
            f"There is no preset {preset!r}{f' for {part}' if part else ''}. See `semlink export --help`."
        )
    return [contract for each in parts for contract in _contracts(each, each.unshipped[preset].stages, {})]


def _contracts(part: Part, stages: Mapping[str, Stage], sample: Tensors) -> Iterator[StageContract]:
    def described(spec: TensorSpec) -> TensorContract:
        seen = (float(sample[spec.name].min()), float(sample[spec.name].max())) if spec.name in sample else None
        holds = part.tensor_notes.get(spec.name, "0 to 255." if spec.dtype == "uint8" else "")
        return TensorContract(spec.name, spec.dtype, spec.shape, holds, seen)

    for stage in stages.values():
        edges = list(map(described, stage.inputs)), list(map(described, stage.outputs))
        tolerances = stage.fp32_tolerance, stage.fp16_tolerance, stage.int8_tolerance
        yield StageContract(stage.name, part.name, stage.side, *edges, *tolerances)
