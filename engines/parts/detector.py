"""The detector that chooses key areas. No stream depends on it, and it suits any link."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field

from ..stages import Stage, TensorSpec
from .link import CodecManifest, per
from .part import Layout, Lengths, Manifest, Part, by_name

STAGE = "detector"
ROAD_CLASSES = ("vehicle", "person", "cyclist")
GENERAL_CLASSES = (*ROAD_CLASSES, "animal")
USUAL_INPUT_PIXELS = 120_000
IMPORTED_SURE_SCORE = 0.25
_stage = partial(Stage, STAGE, "transmitter", int8_tolerance=0.5, sparse_output="scores", gives_way=True)


class Imported(BaseModel):
    """A network of someone else's design. It takes one view at a time, at one size, and gives a row a candidate."""

    width: int
    height: int
    rows: int
    fit: Literal["centre", "stretch"] = "centre"
    """How a view fills the input, as in the network's training. The first keeps its shape, and adds grey."""
    sorts_rows: bool = False
    has_objectness: bool | None = None
    """Only where an earlier release imported it, with one tensor for middles, sizes, any objectness and scores."""


class DetectorManifest(Manifest):
    part: str = "detector"
    preset: str = "edge"
    classes: list[str | None] = Field(min_length=1)
    """None marks a score that stands for no class."""
    left_out: tuple[str, ...] = ()
    """The classes that are key areas only for a user who asks."""
    sure_score: float = Field(default=0.35, gt=0, lt=1)
    """The least that starts a key area."""
    input_pixels: int | None = Field(default=None, ge=64 * 64)
    """How many a view is shrunk to, for the general detector. The one for roads takes the nearest whole factor."""
    imported: Imported | None = None


def shrink_factor(width: int, height: int, input_pixels: int | None = None) -> float:
    """By which views shrink for the detector, so that its cost hardly grows with their size."""
    exact = math.sqrt(width * height / (input_pixels or USUAL_INPUT_PIXELS))
    return max(1, min(width, height, exact if input_pixels else round(exact)))


def cell_stage(classes: int) -> Stage:
    """A network of our own design, which follows the view's shape and gives a candidate for each 8x8 pixels."""
    outputs = per("score", "scores", classes), per("score", "edges_px", 4)
    return _stage(inputs=(per("image", "images", 3, "uint8"),), outputs=outputs, fp32_tolerance=0.02)


def cell_lengths(width: int, height: int, input_pixels: int | None = None) -> Lengths:
    factor = shrink_factor(width, height, input_pixels)
    sides_px = {axis: 32 * math.ceil(side // factor / 32) for axis, side in (("rows", height), ("columns", width))}
    cells_px = {"image": 1, "score": 8}
    return {f"{unit}_{axis}": side // cell for axis, side in sides_px.items() for unit, cell in cells_px.items()}


def imported_stage(imported: Imported, classes: int) -> Stage:
    images, rows = TensorSpec("images", (1, imported.height, imported.width, 3), "uint8"), imported.rows
    outputs: tuple[TensorSpec, ...] = TensorSpec("boxes", (1, rows, 4)), TensorSpec("scores", (1, rows, classes))
    if imported.has_objectness is not None:
        outputs = (TensorSpec("detections", (1, rows, 4 + imported.has_objectness + classes)),)
    return _stage(inputs=(images,), outputs=outputs, fp32_tolerance=0.25, sorts_rows=imported.sorts_rows)


@dataclass(frozen=True)
class DetectorLayout(Layout):
    manifest: DetectorManifest

    @property
    def stages(self) -> dict[str, Stage]:
        imported, classes = self.manifest.imported, len(self.manifest.classes)
        return by_name(imported_stage(imported, classes) if imported else cell_stage(classes))

    @property
    def shares_weights(self) -> bool:
        return not self.manifest.standalone

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        return {"batch": 2 * pairs} | cell_lengths(*size, self.manifest.input_pixels)

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        """One camera may be alone. A view of any size is shrunk, and some come out larger than the largest does."""
        _, longest = super().length_limits(stage, pairs, largest_size)
        return {"batch": 1} | cell_lengths(1, 1), longest


def _in_an_earlier_link(link: CodecManifest) -> DetectorManifest | None:
    """Up to release 0.3, the detector was the link's first stage."""
    if f"fp32/{STAGE}.onnx" not in link.files:
        return None
    network: dict[str, Any] = {"classes": ROAD_CLASSES}
    if yolo := link.yolo:
        imported = {**yolo, "rows": yolo.get("anchors")}
        network = {"classes": yolo.get("labels"), "imported": imported, "sure_score": IMPORTED_SURE_SCORE}
    own = (f"/{STAGE}.onnx", "reference.npz", "checkpoint.safetensors")
    return DetectorManifest(
        preset=link.preset,
        weights_id=link.files[f"fp32/{STAGE}.onnx"][:8],
        user_stages=[STAGE] if yolo or STAGE in link.user_stages else [],
        non_commercial=not yolo,
        standalone=True,
        sides=["transmitter"],
        files={name: digest for name, digest in link.files.items() if name.endswith(own)},
        precisions={kind: {STAGE: stages[STAGE]} for kind, stages in link.precisions.items() if STAGE in stages},
        **network,
    )


TENSOR_NOTES = {
    "images": "RGB, 0 to 255: the views, shrunk for the detector and padded.",
    "scores": "For each 8x8 pixels of the images, or for each row of boxes, the chance of each class, 0 to 1.",
    "edges_px": "From the middle of those pixels to the box's left, top, right and bottom, in the images' pixels.",
    "boxes": "A row for each candidate: its left, top, right and bottom in the images' pixels.",
    "detections": "A row for each candidate: middle and size in the images' pixels, any objectness, and class scores.",
}
DETECTOR = Part(
    "detector",
    "detector",
    DetectorLayout,
    DetectorManifest,
    tensor_notes=TENSOR_NOTES,
    follows_link=True,
    serves_either_side=True,
    lodger=_in_an_earlier_link,
)
