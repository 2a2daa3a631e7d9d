"""Each preset's channel codec: a pair to analogue values, and back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...engines.chains import Runners
from ...engines.runner import Runner
from ..codec.paper import Factors, PaperEncoder, cell_masks, rebuild
from ..values.frames import Image, StereoBoxes, padded_views
from ..values.grid import BLOCK_PX, LATENTS, grid_shape, key_blocks
from .allocation import MEANS, RINGS, SHAPED, Allocation, Description, Floats, mean_planes, to_spectrum
from .convolutional import protected_length

_CLASSES_SHARE = 0.12
"""The share of a frame's symbols that the blocks' classes may take."""
_SIDES = range(2, 256)
_CLASSES_START = 1 + RINGS * MEANS
_LEAST_NOISE = 1e-6
_CELL_VALUES = 9


class EdgeCodec:
    """`edge`'s. `runners` holds one side's stages of both the link and the channel codec."""

    def __init__(self, runners: Mapping[str, Runner], table: NDArray[np.integer]) -> None:
        self._runners, self._table = runners, table

    def description_bytes(self, width: int, height: int, symbols: int) -> int:
        return _CLASSES_START + math.prod(_class_grid(width, height, _side(width, height, symbols)))

    def encode(self, left: Image, right: Image, boxes: StereoBoxes, symbols: int, count: int) -> tuple[bytes, Floats]:
        """Return the description for a burst of so many symbols, and `count` values, or all if there are fewer."""
        height, width = left.shape[:2]
        spectrum = to_spectrum(self._runners["analysis"]({"views": padded_views(left, right, BLOCK_PX)})["latents"])
        description = Description.of(spectrum, self._table, _side(width, height, symbols))
        allocation = Allocation(description, self._table, _key_mask(boxes, width, height), min(count, spectrum.size))
        whitened = allocation.placed(spectrum.ravel()[allocation.sent] / allocation.spreads.ravel()[allocation.sent])
        inputs = {"whitened": np.ascontiguousarray(whitened[..., SHAPED]), "strengths": allocation.strengths()}
        whitened[..., SHAPED] *= self._runners["channel_encoder"](inputs)["sending_gains"]
        left_classes, right_classes = description.classes
        packed = description.ring_levels.tobytes() + (left_classes << 4 | right_classes).tobytes()
        return bytes([description.side]) + packed, whitened.ravel()[allocation.sent] * np.sqrt(allocation.powers)

    def decode(
        self, width: int, height: int, boxes: StereoBoxes, description: bytes, values: Floats, noise_power: float
    ) -> Image | None:
        """Return the padded views, or None if the description or the count of values does not suit their size."""
        parsed = _parsed(description, width, height)
        if parsed is None or len(values) > 2 * LATENTS * math.prod(grid_shape(width, height)):
            return None
        allocation = Allocation(parsed, self._table, _key_mask(boxes, width, height), len(values))
        shares = allocation.powers / (allocation.powers + np.float32(max(noise_power, _LEAST_NOISE)))
        latents, trust = allocation.placed(values * shares / np.sqrt(allocation.powers)), allocation.placed(shares)
        inputs = {"estimates": latents, "trust": trust}
        shaped = {name: np.ascontiguousarray(tensor[..., SHAPED]) for name, tensor in inputs.items()}
        latents[..., SHAPED] *= self._runners["channel_decoder"](shaped)["receiving_gains"]
        latents *= allocation.spreads
        latents[..., :MEANS] = mean_planes(latents)
        tensors: dict[str, Any] = self._runners["synthesis"]({"latents": latents})
        return self._runners["channel_restorer"]({**tensors, "block_errors": allocation.block_errors(trust)})["rebuilt"]


def _key_mask(boxes: StereoBoxes, width: int, height: int) -> NDArray[np.bool_]:
    return np.stack([key_blocks(own, width, height) for own in boxes])


def _class_grid(width: int, height: int, side: int) -> tuple[int, ...]:
    return tuple(-(-blocks // side) for blocks in grid_shape(width, height))


def _side(width: int, height: int, symbols: int) -> int:
    """Of the smallest squares of blocks whose classes fit their share, or take the least that a message can."""
    allowed = max(_CLASSES_SHARE * symbols, protected_length(1))
    return next(side for side in _SIDES if protected_length(math.prod(_class_grid(width, height, side))) <= allowed)


def _parsed(description: bytes, width: int, height: int) -> Description | None:
    if not description or (side := description[0]) not in _SIDES:
        return None
    grid, data = _class_grid(width, height, side), np.frombuffer(description, np.uint8)
    if len(data) != _CLASSES_START + math.prod(grid):
        return None
    classes = data[_CLASSES_START:].reshape(grid)
    return Description(side, np.stack([classes >> 4, classes & 15]), data[1:_CLASSES_START].reshape(RINGS, MEANS))


class PaperCodec:
    """`paper`'s: nine values for each cell of its latents. It has the methods of `EdgeCodec`, and no rate control."""

    def __init__(self, runners: Runners, factors: Factors) -> None:
        self._runners, self._factors = runners, factors

    def description_bytes(self, width: int, height: int, symbols: int) -> int:
        return 0

    def encode(self, left: Image, right: Image, boxes: StereoBoxes, symbols: int, count: int) -> tuple[bytes, Floats]:
        planes = PaperEncoder(self._runners, self._factors).planes(left, right, boxes)
        encoder = self._runners["channel_encoder"]
        values = [encoder({"plane": latents * mask[..., None]})["plane_values"][mask] for latents, mask in planes]
        return b"", np.concatenate(values).ravel()

    def decode(
        self, width: int, height: int, boxes: StereoBoxes, description: bytes, values: Floats, noise_power: float
    ) -> Image | None:
        every_cell, key_cells = cell_masks(width, height, boxes, self._factors)
        count = _CELL_VALUES * (every_cell.size + np.count_nonzero(key_cells))
        if len(values) - count not in (0, 1):
            return None
        cells = values[:count].reshape(-1, _CELL_VALUES)
        planes = self._plane(cells[: every_cell.size], every_cell), self._plane(cells[every_cell.size :], key_cells)
        return np.asarray(rebuild(self._runners, self._factors, planes, key_cells)["rebuilt"])

    def _plane(self, cells: Floats, mask: NDArray[np.bool_]) -> Image:
        if not len(cells):
            return np.zeros((*mask.shape, 3), np.uint8)
        plane_values = np.zeros((*mask.shape, _CELL_VALUES), np.float32)
        plane_values[mask] = cells
        return self._runners["channel_decoder"]({"plane_values": plane_values})["received_plane"] * mask[..., None]
