"""The receiver's 3D detector. No stream depends on it, and it suits any link."""

from dataclasses import replace

from ..stages import Stage, TensorSpec
from .detector import ROAD_CLASSES, TENSOR_NOTES, cell_lengths, cell_stage
from .part import Layout, Lengths, Part, by_name

CROP_PX = 64
MAX_CROPS = 48
"""For one pair."""
_USUAL_CROPS = 12
_CROPS = TensorSpec("crops", ("crops", CROP_PX, CROP_PX, 3), "uint8")
_DESCRIPTION = tuple(
    TensorSpec(name, ("crops", length))
    for name, length in {"presence": 1, "kinds": 5, "edges": 4, "centre": 3, "log_size_m": 3, "heading": 4}.items()
)
OBJECT_STAGES = by_name(
    replace(cell_stage(len(ROAD_CLASSES)), name="proposer", side="receiver"),
    Stage("describer", "receiver", (_CROPS,), _DESCRIPTION, int8_tolerance=0.5),
)


class _ObjectsLayout(Layout):
    stages = OBJECT_STAGES
    shares_weights = True

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """The proposer sees only left views."""
        return cell_lengths(*size) | {"batch": pairs, "crops": pairs * _USUAL_CROPS}

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        shortest, longest = super().length_limits(stage, pairs, largest_size)
        return shortest | {"crops": 1}, longest | {"crops": pairs * MAX_CROPS}


_TENSOR_NOTES = TENSOR_NOTES | {
    "scores": "For each 8x8 pixels of the images, the chance of a vehicle, a person and a cyclist, 0 to 1.",
    "crops": "RGB, 0 to 255: a window around each proposed box.",
    "presence": "The logit that the window shows an object.",
    "kinds": "Logits of car, van, truck, pedestrian and cyclist.",
    "edges": "The box's left, top, right and bottom from the window's middle, as shares of the window's size.",
    "centre": "Likewise x and y of the 3D box's centre, then the logarithm of its height as a share of the window's.",
    "log_size_m": "The natural logarithms of height, width and length in metres.",
    "heading": "Cosine and sine of twice the angle at which it is seen, then of that angle itself.",
}
OBJECTS = Part(
    "objects",
    "3D detector",
    lambda manifest: _ObjectsLayout(),
    tensor_notes=_TENSOR_NOTES,
    unshipped={"paper": _ObjectsLayout()},
)
