"""The stages of each preset, and the lengths of their axes."""

import math
from dataclasses import dataclass, replace
from typing import Literal, cast, get_args

from pydantic import BaseModel

from ...common.errors import SemlinkError
from ..chains import Chain
from ..stages import Stage, TensorSpec

PresetName = Literal["edge", "paper"]
PaperRatio = Literal[10, 30, 50]
PAPER_SHRINK: dict[int, tuple[int, int]] = {10: (6, 1), 30: (6, 2), 50: (8, 4)}
"""For each nominal ratio, the factors by which the global and the key-area latents are smaller than a view."""
SMALLEST_SIZE = (64, 64)
_DETECTOR_PIXELS = 120_000


class Yolo(BaseModel):
    """A user's detector, which takes one view at a time, at one size."""

    width: int
    height: int
    anchors: int
    labels: list[Literal["vehicle", "person", "cyclist", "region"] | None]
    """What each of its classes counts as. None marks one that is no key area."""
    has_objectness: bool
    """YOLOv5 has it, and later versions do not."""

    @property
    def stage(self) -> Stage:
        images = TensorSpec("images", (1, self.height, self.width, 3), "uint8")
        detections = TensorSpec("detections", (1, self.anchors, 4 + self.has_objectness + len(self.labels)))
        return Stage("detector", "transmitter", (images,), (detections,), fp32_tolerance=0.25, int8_tolerance=0.5)


def _per(unit: str, name: str, channels: int, dtype: Literal["float32", "uint8"] = "float32") -> TensorSpec:
    return TensorSpec(name, ("batch", f"{unit}_rows", f"{unit}_columns", channels), dtype)


def _by_name(*stages: Stage) -> dict[str, Stage]:
    return {stage.name: stage for stage in stages}


_IMAGES = _per("image", "images", 3, "uint8")
_SCORES = _per("score", "scores", 3)
_EDGES = _per("score", "edges_px", 4)
_VIEWS = _per("pixel", "views", 3, "uint8")
_REBUILT = _per("pixel", "rebuilt", 3, "uint8")
_LATENTS = _per("block", "latents", 192)
_STEPS = _per("block", "steps", 1)
_KEY_MASK = _per("block", "key_mask", 1)
_THRESHOLDS = _per("block", "thresholds", 24)
_KEY_THRESHOLDS = _per("block", "key_thresholds", 24)
_CONTEXT = _per("block", "context", 32)
_BLOCK_INFO = _per("block", "block_info", 3)
_FLOW = _per("block", "flow_px", 2)
_CELLS = _per("cell", "cells", 48, "uint8")
_THUMBNAILS = _per("cell", "thumbnails", 3)
_FEATURES = _per("cell", "features", 32)
_KEY_FEATURES = _per("cell", "key_features", 16)
_STEP = TensorSpec("step", ("batch", 1, 1, 1))
_CHOICES = _per("cell", "known", 1), _per("cell", "guesses", 9), _per("cell", "trust", 3)
_MENDED = _per("cell", "colours", 3), _per("cell", "detail_shares", 2)

CONCEALER = "concealer"
"""The one stage of a link that runs only when packets are lost, and that an older bundle lacks."""
DETECTOR = Stage("detector", "transmitter", (_IMAGES,), (_SCORES, _EDGES), fp32_tolerance=0.02, int8_tolerance=0.5)
EDGE_STAGES = _by_name(
    DETECTOR,
    Stage("analysis", "transmitter", (_VIEWS,), (_LATENTS,), fp32_tolerance=0.01),
    Stage("global_encoder", "transmitter", (_LATENTS, _STEPS), (_THRESHOLDS, _CONTEXT)),
    Stage("key_encoder", "transmitter", (_CONTEXT, _THRESHOLDS, _KEY_MASK), (_KEY_THRESHOLDS,)),
    # A value on the edge of two grey levels may round either way, here and in fusion.
    Stage("synthesis", "receiver", (_LATENTS,), (_CELLS, _THUMBNAILS), fp32_tolerance=1.0),
    Stage("spynet", "receiver", (_THUMBNAILS,), (_FLOW,), int8_tolerance=0.5),
    Stage("global_decoder", "receiver", (_CELLS, _THUMBNAILS, _FLOW, _BLOCK_INFO, _STEP), (_FEATURES,)),
    Stage("key_decoder", "receiver", (_FEATURES, _BLOCK_INFO), (_KEY_FEATURES,)),
    Stage("fusion", "receiver", (_CELLS, _FEATURES, _KEY_FEATURES, _STEP), (_REBUILT,), fp32_tolerance=1.0),
    Stage(CONCEALER, "receiver", _CHOICES, _MENDED, fp32_tolerance=0.01),
)


_KEY_PIXELS = _per("pixel", "key_pixels", 1, "uint8")
_GLOBAL_LATENTS = _per("global", "global_latents", 3, "uint8")
_GLOBAL_FLOW = _per("global", "flow_px", 2)
_KEY_LATENTS = _per("key", "key_latents", 3, "uint8")
_GLOBAL_VIEWS = _per("pixel", "global_views", 3)
_KEY_VIEWS = _per("pixel", "key_views", 3)

_PAPER_STAGES = _by_name(
    DETECTOR,
    Stage("global_encoder", "transmitter", (_VIEWS,), (_GLOBAL_LATENTS,), fp32_tolerance=1.0),
    Stage("key_encoder", "transmitter", (_VIEWS, _KEY_PIXELS), (_KEY_LATENTS,), fp32_tolerance=1.0),
    Stage("spynet", "receiver", (_GLOBAL_LATENTS,), (_GLOBAL_FLOW,), fp32_tolerance=0.01, int8_tolerance=0.5),
    Stage("global_decoder", "receiver", (_GLOBAL_LATENTS, _GLOBAL_FLOW), (_GLOBAL_VIEWS,), fp32_tolerance=0.05),
    Stage("key_decoder", "receiver", (_KEY_LATENTS,), (_KEY_VIEWS,), fp32_tolerance=0.05),
    Stage("fusion", "receiver", (_GLOBAL_VIEWS, _KEY_VIEWS, _KEY_PIXELS), (_REBUILT,), fp32_tolerance=1.0),
)


def _rebuilding(name: str, stages: dict[str, Stage], *left_out: str) -> Chain:
    run = [stage for stage in stages.values() if stage.side == "receiver" and stage.name not in (CONCEALER, *left_out)]
    return Chain.of(name, *run, also_gives=["flow_px"])


REBUILD = "rebuild"
REBUILD_BACKGROUND = "rebuild_background"
"""For a frame with no key area. It skips the key decoder, and is given zeros for that stage's features."""
CHAINS = (
    _rebuilding(REBUILD, EDGE_STAGES),
    _rebuilding(REBUILD_BACKGROUND, EDGE_STAGES, "key_decoder"),
    _rebuilding(REBUILD, _PAPER_STAGES),
)

_WHITENED, _STRENGTHS, _SENDING_GAINS, _ESTIMATES, _TRUST, _RECEIVING_GAINS = (
    _per("block", name, 64)
    for name in ("whitened", "strengths", "sending_gains", "estimates", "trust", "receiving_gains")
)
_BLOCK_ERRORS = _per("block", "block_errors", 3)
_PLANE = _per("plane", "plane", 3, "uint8")
_PLANE_VALUES = _per("plane", "plane_values", 9)
_RECEIVED_PLANE = _per("plane", "received_plane", 3, "uint8")

EDGE_RADIO_STAGES = _by_name(
    Stage("channel_encoder", "transmitter", (_WHITENED, _STRENGTHS), (_SENDING_GAINS,)),
    Stage("channel_decoder", "receiver", (_ESTIMATES, _TRUST), (_RECEIVING_GAINS,)),
    Stage("channel_restorer", "receiver", (_CELLS, _THUMBNAILS, _BLOCK_ERRORS), (_REBUILT,), fp32_tolerance=1.0),
)
PAPER_RADIO_STAGES = _by_name(
    Stage("channel_encoder", "transmitter", (_PLANE,), (_PLANE_VALUES,)),
    Stage("channel_decoder", "receiver", (_PLANE_VALUES,), (_RECEIVED_PLANE,), fp32_tolerance=1.0),
)

CROP_PX = 64
MAX_CROPS = 48
"""For one pair."""
_CROPS = TensorSpec("crops", ("crops", CROP_PX, CROP_PX, 3), "uint8")
_DESCRIPTION = tuple(
    TensorSpec(name, ("crops", length))
    for name, length in {"presence": 1, "kinds": 5, "edges": 4, "centre": 3, "log_size_m": 3, "heading": 4}.items()
)
OBJECT_STAGES = _by_name(
    replace(DETECTOR, name="proposer", side="receiver"),
    Stage("describer", "receiver", (_CROPS,), _DESCRIPTION, int8_tolerance=0.5),
)


def decimation(width: int, height: int) -> int:
    """The whole factor by which views shrink for the detector, so that its cost hardly grows with their size."""
    return max(1, round(math.sqrt(width * height / _DETECTOR_PIXELS)))


def detector_side_px(side_px: int, factor: int) -> int:
    return 32 * math.ceil(side_px // factor / 32)


@dataclass(frozen=True)
class Preset:
    paper_ratio: PaperRatio | None = None
    """None for `edge`."""
    yolo: Yolo | None = None
    has_concealer: bool = True

    @property
    def paper_factors(self) -> tuple[int, int] | None:
        return PAPER_SHRINK[self.paper_ratio] if self.paper_ratio else None

    @property
    def stages(self) -> dict[str, Stage]:
        """In the order in which they run."""
        stages = _PAPER_STAGES if self.paper_ratio else EDGE_STAGES
        stages = {name: stage for name, stage in stages.items() if self.has_concealer or name != CONCEALER}
        return stages | {"detector": self.yolo.stage if self.yolo else DETECTOR}

    def axis_lengths(self, pairs: int, width: int, height: int) -> dict[str, int]:
        """The length of every named axis, for views of this size."""
        lengths = {"batch": 2 * pairs}
        coarse_px, key_px = self.paper_factors or (8, 8)
        for axis, side_px in (("rows", height), ("columns", width)):
            padded_px = coarse_px * math.ceil(side_px / coarse_px)
            image_px = detector_side_px(side_px, decimation(width, height))
            units_px = {"global": coarse_px, "key": key_px} if self.paper_ratio else {"block": 8, "cell": 4}
            by_unit = {unit: padded_px // unit_px for unit, unit_px in units_px.items()}
            by_unit |= {"pixel": padded_px, "image": image_px, "score": image_px // 8}
            lengths |= {f"{unit}_{axis}": length for unit, length in by_unit.items()}
        return lengths

    def longest_axes(self, pairs: int, width: int, height: int) -> dict[str, int]:
        """Over all views up to this size. A thin view is not decimated, so it is the detector's longest."""
        sizes = [(across, SMALLEST_SIZE[1]) for across in range(SMALLEST_SIZE[0], width + 1)]
        sizes += [(SMALLEST_SIZE[0], down) for down in range(SMALLEST_SIZE[1], height + 1)]
        lengths = [self.axis_lengths(pairs, *size) for size in sizes]
        return {axis: max(each[axis] for each in lengths) for axis in lengths[0]}


def paper_ratio(preset: str, ratio: int | None) -> PaperRatio | None:
    """Check a user's choice of preset and ratio, and return the ratio of a `paper` one."""
    if preset not in get_args(PresetName):
        raise SemlinkError(f"There is no preset {preset!r}. Choose from {', '.join(get_args(PresetName))}.")
    if preset == "edge":
        if ratio is not None:
            raise SemlinkError("--ratio is for --preset paper. One set of `edge` weights serves every ratio.")
        return None
    if ratio is not None and ratio not in PAPER_SHRINK:
        raise SemlinkError(f"The paper has networks for the ratios 10, 30 and 50; got {ratio}.")
    return cast(PaperRatio, ratio or 30)
