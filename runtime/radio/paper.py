"""The channel codec of `paper`: nine values for each cell of the global latents, and of the key areas' own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...engines.chains import Runners
from ...engines.parts.link import REBUILD
from ..codec.paper import pixel_mask
from ..values.frames import Image, StereoBoxes, box_mask, padded_views
from .allocation import Floats

_CELL_VALUES = 9


class PaperCodec:
    """It has the methods of `EdgeCodec`, and no rate control."""

    def __init__(self, runners: Runners, factors: tuple[int, int]) -> None:
        self._runners = runners
        self._global_factor, self._key_factor = factors

    def description_bytes(self, width: int, height: int, symbols: int) -> int:
        return 0

    def encode(self, left: Image, right: Image, boxes: StereoBoxes, symbols: int, count: int) -> tuple[bytes, Floats]:
        views = padded_views(left, right, self._global_factor)
        every_cell, key_cells, key_pixels = self._masks(left.shape[1], left.shape[0], boxes)
        planes = [(self._runners["global_encoder"]({"views": views})["global_latents"], every_cell)]
        if key_cells.any():
            latents = self._runners["key_encoder"]({"views": views, "key_pixels": key_pixels})["key_latents"]
            planes.append((latents * key_cells[..., None], key_cells))
        encoder = self._runners["channel_encoder"]
        return b"", np.concatenate([encoder({"plane": plane})["plane_values"][mask] for plane, mask in planes]).ravel()

    def decode(
        self, width: int, height: int, boxes: StereoBoxes, description: bytes, values: Floats, noise_power: float
    ) -> Image | None:
        every_cell, key_cells, key_pixels = self._masks(width, height, boxes)
        count = _CELL_VALUES * (every_cell.size + np.count_nonzero(key_cells))
        if len(values) - count not in (0, 1):
            return None
        cells = values[:count].reshape(-1, _CELL_VALUES)
        tensors: dict[str, Any] = {
            "global_latents": self._plane(cells[: every_cell.size], every_cell),
            "key_latents": self._plane(cells[every_cell.size :], key_cells),
            "key_pixels": key_pixels,
        }
        return np.asarray(self._runners.chains[REBUILD].resident(tensors)["rebuilt"])

    def _masks(self, width: int, height: int, boxes: StereoBoxes) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Image]:
        rows, columns = (-(-side // self._global_factor) for side in (height, width))
        factor, finer = self._key_factor, self._global_factor // self._key_factor
        key_cells = np.stack([box_mask(view_boxes, rows * finer, columns * finer, factor) for view_boxes in boxes])
        return np.ones((2, rows, columns), bool), key_cells, pixel_mask(key_cells, factor)

    def _plane(self, cells: Floats, mask: NDArray[np.bool_]) -> Image:
        if not len(cells):
            return np.zeros((*mask.shape, 3), np.uint8)
        plane_values = np.zeros((*mask.shape, _CELL_VALUES), np.float32)
        plane_values[mask] = cells
        return self._runners["channel_decoder"]({"plane_values": plane_values})["received_plane"] * mask[..., None]
