"""The stereo link: the stages of each preset, and the lengths of their axes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from ...common.errors import SemlinkError, check_choice
from ..chains import Chain
from ..stages import Stage, TensorSpec
from .part import Layout, Lengths, Manifest, Part, by_name

PresetName = Literal["edge", "paper"]
PaperRatio = Literal[10, 30, 50]
PAPER_SHRINK: dict[int, tuple[int, int]] = {10: (6, 1), 30: (6, 2), 50: (8, 4)}
"""For each nominal ratio, the factors by which the global and the key-area latents are smaller than a view."""
ENTROPY_TABLES = "entropy.npz"


class CodecManifest(Manifest):
    """The link's `weights_id` names its codec's weights and tables, and leaves out the concealer."""

    preset: PresetName
    paper_ratio: PaperRatio | None = None
    yolo: dict[str, Any] | None = None
    """Describes a user's detector that an earlier release kept in this part."""
    has_concealer: bool = False


def per(unit: str, name: str, channels: int, dtype: Literal["float32", "uint8"] = "float32") -> TensorSpec:
    """A tensor with so many channels for each pixel, cell or block of each view."""
    return TensorSpec(name, ("batch", f"{unit}_rows", f"{unit}_columns", channels), dtype)


_VIEWS = per("pixel", "views", 3, "uint8")
REBUILT = per("pixel", "rebuilt", 3, "uint8")
_LATENTS = per("block", "latents", 192)
_STEPS = per("block", "steps", 1)
_KEY_MASK = per("block", "key_mask", 1)
_THRESHOLDS = per("block", "thresholds", 24)
_KEY_THRESHOLDS = per("block", "key_thresholds", 24)
_CONTEXT = per("block", "context", 32)
_BLOCK_INFO = per("block", "block_info", 3)
_FLOW = per("block", "flow_px", 2)
CELLS = per("cell", "cells", 48, "uint8")
THUMBNAILS = per("cell", "thumbnails", 3)
_FEATURES = per("cell", "features", 32)
_KEY_FEATURES = per("cell", "key_features", 16)
_STEP = TensorSpec("step", ("batch", 1, 1, 1))
_CHOICES = per("cell", "known", 1), per("cell", "guesses", 9), per("cell", "trust", 3)
_MENDED = per("cell", "colours", 3), per("cell", "detail_shares", 2)

CONCEALER = "concealer"
"""The one stage of a link that runs only when packets are lost, and that an older bundle lacks."""
EDGE_STAGES = by_name(
    Stage("analysis", "transmitter", (_VIEWS,), (_LATENTS,), fp32_tolerance=0.01),
    Stage("global_encoder", "transmitter", (_LATENTS, _STEPS), (_THRESHOLDS, _CONTEXT)),
    Stage("key_encoder", "transmitter", (_CONTEXT, _THRESHOLDS, _KEY_MASK), (_KEY_THRESHOLDS,)),
    # A value on the edge of two grey levels may round either way, here and in fusion.
    Stage("synthesis", "receiver", (_LATENTS,), (CELLS, THUMBNAILS), fp32_tolerance=1.0),
    Stage("spynet", "receiver", (THUMBNAILS,), (_FLOW,), int8_tolerance=0.5),
    Stage("global_decoder", "receiver", (CELLS, THUMBNAILS, _FLOW, _BLOCK_INFO, _STEP), (_FEATURES,)),
    Stage("key_decoder", "receiver", (_FEATURES, _BLOCK_INFO), (_KEY_FEATURES,)),
    Stage("fusion", "receiver", (CELLS, _FEATURES, _KEY_FEATURES, _STEP), (REBUILT,), fp32_tolerance=1.0),
    Stage(CONCEALER, "receiver", _CHOICES, _MENDED, fp32_tolerance=0.01),
)


_KEY_PIXELS = per("pixel", "key_pixels", 1, "uint8")
_GLOBAL_LATENTS = per("global", "global_latents", 3, "uint8")
_GLOBAL_FLOW = per("global", "flow_px", 2)
_KEY_LATENTS = per("key", "key_latents", 3, "uint8")
_GLOBAL_VIEWS = per("pixel", "global_views", 3)
_KEY_VIEWS = per("pixel", "key_views", 3)

_PAPER_STAGES = by_name(
    Stage("global_encoder", "transmitter", (_VIEWS,), (_GLOBAL_LATENTS,), fp32_tolerance=1.0),
    Stage("key_encoder", "transmitter", (_VIEWS, _KEY_PIXELS), (_KEY_LATENTS,), fp32_tolerance=1.0),
    Stage("spynet", "receiver", (_GLOBAL_LATENTS,), (_GLOBAL_FLOW,), fp32_tolerance=0.01, int8_tolerance=0.5),
    Stage("global_decoder", "receiver", (_GLOBAL_LATENTS, _GLOBAL_FLOW), (_GLOBAL_VIEWS,), fp32_tolerance=0.05),
    Stage("key_decoder", "receiver", (_KEY_LATENTS,), (_KEY_VIEWS,), fp32_tolerance=0.05),
    Stage("fusion", "receiver", (_GLOBAL_VIEWS, _KEY_VIEWS, _KEY_PIXELS), (REBUILT,), fp32_tolerance=1.0),
)


def _rebuilding(name: str, stages: dict[str, Stage], *left_out: str) -> Chain:
    run = [stage for stage in stages.values() if stage.side == "receiver" and stage.name not in (CONCEALER, *left_out)]
    return Chain.of(name, *run, also_gives=["flow_px"])


REBUILD = "rebuild"
REBUILD_BACKGROUND = "rebuild_background"
"""For a frame with no key area. It skips the key decoder, and is given zeros for that stage's features."""
_CHAINS = (
    _rebuilding(REBUILD, EDGE_STAGES),
    _rebuilding(REBUILD_BACKGROUND, EDGE_STAGES, "key_decoder"),
    _rebuilding(REBUILD, _PAPER_STAGES),
)


@dataclass(frozen=True)
class Preset(Layout):
    paper_ratio: PaperRatio | None = None
    """None for `edge`."""
    has_concealer: bool = True

    @classmethod
    def of(cls, manifest: CodecManifest) -> "Preset":
        return cls(manifest.paper_ratio, manifest.has_concealer)

    @property
    def paper_factors(self) -> tuple[int, int] | None:
        return PAPER_SHRINK[self.paper_ratio] if self.paper_ratio else None

    @property
    def stages(self) -> dict[str, Stage]:
        """In the order in which they run."""
        stages = _PAPER_STAGES if self.paper_ratio else EDGE_STAGES
        return {name: stage for name, stage in stages.items() if self.has_concealer or name != CONCEALER}

    @property
    def chains(self) -> tuple[Chain, ...]:
        stages = self.stages.values()
        return tuple(chain for chain in _CHAINS if all(stage in stages for stage in chain.stages))

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        return self.axis_lengths(pairs, *size)

    def axis_lengths(self, pairs: int, width: int, height: int) -> dict[str, int]:
        """The length of every named axis, for views of this size."""
        lengths = {"batch": 2 * pairs}
        coarse_px, key_px = self.paper_factors or (8, 8)
        for axis, side_px in (("rows", height), ("columns", width)):
            padded_px = coarse_px * math.ceil(side_px / coarse_px)
            units_px = {"global": coarse_px, "key": key_px} if self.paper_ratio else {"block": 8, "cell": 4}
            by_unit = {unit: padded_px // unit_px for unit, unit_px in units_px.items()}
            by_unit |= {"pixel": padded_px}
            lengths |= {f"{unit}_{axis}": length for unit, length in by_unit.items()}
        return lengths


TENSOR_NOTES = {
    "views": "RGB, 0 to 255, padded to whole blocks.",
    "latents": "Each block's 192 values after an orthonormal transform, in grey levels. The first three are its means.",
    "steps": "Each block's quantiser step, in the latents' unit, above 0.",
    "thresholds": "For each run of eight latents, the size in steps below which one is sent as zero, about 0.66.",
    "context": "Features for the key encoder, in no unit.",
    "key_mask": "1 in key areas, and 0 elsewhere.",
    "key_thresholds": "The thresholds, revised in key areas.",
    "cells": "The plainly decoded picture, 0 to 255: each cell's pixels by rows, each pixel as RGB.",
    "thumbnails": "Each cell's mean RGB, about 0 to 255.",
    "flow_px": "From each view to where the other shows that point: x, then y, in this tensor's own pixels.",
    "block_info": "Each block's step, its count of non-zero latents after the means, and 1 in key areas.",
    "step": "The frame's quantiser step, above 0.",
    "features": "Features for fusion, in no unit.",
    "key_features": "Features for fusion, in no unit, and 0 outside key areas.",
    "rebuilt": "The finished views: RGB, 0 to 255.",
    "known": "1 where a cell arrived, and 0 where it was lost.",
    "guesses": "Three RGB pictures, about 0 to 255: from neighbours, the frame before and the other view.",
    "trust": "For each guess, the inverse of its squared error nearby. 0 means that there is none.",
    "colours": "Each cell's RGB, about 0 to 255.",
    "detail_shares": "The shares of detail from the frame before and from the other view, 0 to 1.",
    "key_pixels": "1 in key areas, and 0 elsewhere.",
    "global_latents": "A picture of 0 to 255, smaller than a view by 6, or by 8 at ratio 50.",
    "key_latents": "A picture of 0 to 255, smaller than a view by 1, 2 or 4 at ratio 10, 30 or 50.",
    "global_views": "RGB, about 0 to 255, from the global latents.",
    "key_views": "RGB, about 0 to 255, from the key-area latents.",
}
LINK = Part(
    "link",
    "stereo link",
    Preset.of,
    CodecManifest,
    tables={ENTROPY_TABLES: ("transmitter", "receiver")},
    stream_weights=("weights_id", "other weights"),
    tensor_notes=TENSOR_NOTES,
    unshipped={"paper": Preset(30)},
    is_outer=True,
)


def checked_ratio(preset: str, ratio: int | None) -> PaperRatio | None:
    """Check a user's choice of preset and ratio, and return the ratio of a `paper` one."""
    check_choice("preset", preset, get_args(PresetName))
    if preset == "edge":
        if ratio is not None:
            raise SemlinkError("--ratio is for --preset paper. One set of `edge` weights serves every ratio.")
        return None
    if ratio is not None and ratio not in PAPER_SHRINK:
        raise SemlinkError(f"The paper has networks for the ratios 10, 30 and 50; got {ratio}.")
    return cast(PaperRatio, ratio or 30)
