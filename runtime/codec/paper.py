"""The `paper` preset's stream: raw 8-bit latents, of the whole view and, at a finer scale, of the key areas."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...engines.chains import Runners
from ...engines.parts.link import REBUILD
from ...engines.runner import Runner
from ..values.frames import Image, ReceivedFrame, StereoBoxes, box_mask, check_codable, padded_views
from ..wire.assembly import CodedFrame
from ..wire.packets import INDEPENDENT, MAX_TILE_CELLS, PictureBody, Tile
from ..wire.parity import Protection
from .plans import Plan, Scene, Size
from .protocol import WHOLE, Allowed, Decoder, Picture, Shot

Mask = NDArray[np.bool_]
Factors = tuple[int, int]
"""The side of a cell in pixels, in the global latents and in the key areas'."""
_GLOBAL, _KEY = 0, 1


def cell_masks(width: int, height: int, boxes: StereoBoxes, factors: Factors) -> tuple[Mask, Mask]:
    """The cells that are sent: all of the global latents, and those of the key areas' that a box touches."""
    rows, columns = (-(-side // factors[_GLOBAL]) for side in (height, width))
    finer = factors[_GLOBAL] // factors[_KEY]
    key_cells = np.stack([box_mask(own, rows * finer, columns * finer, factors[_KEY]) for own in boxes])
    return np.ones((2, rows, columns), bool), key_cells


def rebuild(runners: Runners, factors: Factors, planes: Sequence[Image], key_cells: Mask) -> Mapping[str, Any]:
    tensors = {"global_latents": planes[_GLOBAL], "key_latents": planes[_KEY]}
    return runners.chains[REBUILD].resident({**tensors, "key_pixels": _key_pixels(key_cells, factors)})


def _key_pixels(key_cells: Mask, factors: Factors) -> Image:
    return key_cells.repeat(factors[_KEY], 1).repeat(factors[_KEY], 2)[..., None].astype(np.uint8)


class PaperEncoder:
    def __init__(self, runners: Mapping[str, Runner], factors: Factors) -> None:
        self._runners, self._factors = runners, factors

    def planes(self, left: Image, right: Image, boxes: StereoBoxes) -> Iterator[tuple[Image, Mask]]:
        """The global latents, and then any key areas', each with its cells that are sent."""
        views = padded_views(left, right, self._factors[_GLOBAL])
        every_cell, key_cells = cell_masks(left.shape[1], left.shape[0], boxes, self._factors)
        yield self._runners["global_encoder"]({"views": views})["global_latents"], every_cell
        if key_cells.any():
            inputs = {"views": views, "key_pixels": _key_pixels(key_cells, self._factors)}
            yield self._runners["key_encoder"](inputs)["key_latents"], key_cells

    def tiles(self, left: Image, right: Image, boxes: StereoBoxes) -> list[Tile]:
        return [tile for plane, own in enumerate(self.planes(left, right, boxes)) for tile in _tiles(plane, *own)]

    def scene(self, view: Image, largest: Size | None, fps: float) -> Scene:
        if largest:
            raise SemlinkError("The paper's networks code views at their own size. Leave out --size.")
        return Scene(0)

    def encode(self, shot: Shot, plan: Plan) -> Picture:
        """It has no rate control, so parity is sent on top, and only against a known loss."""
        check_codable(shot.left, "the paper preset")
        tiles = self.tiles(shot.left, shot.right, boxes := shot.find_boxes()())
        key, background = ([tile for tile in tiles if tile.plane == plane] for plane in (_KEY, _GLOBAL))
        protection = Protection()
        if loss := plan.loss:
            protection = Protection.against(loss, len(key) / (1 - loss), len(background) / (1 - loss))
        height, width = shot.left.shape[:2]
        return Picture([*shot.companions(boxes), *key], background, protection, (width, height))


def _tiles(plane: int, latents: Image, wanted: Mask) -> Iterator[Tile]:
    """Cover the wanted cells, once each, with rectangles, and cut each into runs that fill a packet."""
    for view, mask in enumerate(wanted):
        changes = np.flatnonzero((mask[1:] != mask[:-1]).any(1)) + 1
        for y0, y1 in itertools.pairwise([0, *changes.tolist(), len(mask)]):
            edges = np.flatnonzero(np.diff(mask[y0], prepend=False, append=False))
            for x0, x1 in edges.reshape(-1, 2).tolist():
                cells = latents[view, y0:y1, x0:x1].reshape(-1, 3)
                for first in range(0, len(cells), MAX_TILE_CELLS):
                    yield Tile(plane, view, x0, y0, x1 - x0, first, cells[first : first + MAX_TILE_CELLS].tobytes())


class PaperDecoder(Decoder[CodedFrame]):
    """A lost part of the global latents shows as it last arrived, or else grey. A lost key area is no key area."""

    def __init__(self, runners: Runners, factors: Factors) -> None:
        self._runners, self._factors = runners, factors
        self._stream: tuple[int, int, int] | None = None
        self._global_latents = np.empty(0, np.uint8)

    def finish(self, frame: CodedFrame, allowed: Allowed = WHOLE) -> ReceivedFrame:
        """Only the networks make a picture of these latents, so there is no quicker way."""
        header = frame.header
        arrived = [np.zeros_like(mask) for mask in cell_masks(header.width, header.height, ((), ()), self._factors)]
        if self._stream != (header.stream_id, header.width, header.height):
            self._stream = (header.stream_id, header.width, header.height)
            self._global_latents = np.full((*arrived[_GLOBAL].shape, 3), 128, np.uint8)
        planes = self._global_latents, np.zeros((*arrived[_KEY].shape, 3), np.uint8)
        for tile in frame.all_of(Tile):
            cells = np.frombuffer(tile.cells, np.uint8).reshape(-1, 3)
            down, across = np.divmod(tile.first + np.arange(len(cells)), tile.width)
            y, x = tile.y + down, tile.x + across
            plane_rows, plane_columns = arrived[tile.plane][0].shape
            if y[-1] < plane_rows and tile.x + tile.width <= plane_columns:
                planes[tile.plane][tile.view, y, x], arrived[tile.plane][tile.view, y, x] = cells, True
        outputs = rebuild(self._runners, self._factors, planes, arrived[_KEY])
        self.flow_px = outputs["flow_px"]
        return frame.received(np.asarray(outputs["rebuilt"]), 1 - float(arrived[_GLOBAL].mean()))


class PaperCodec:
    coding = INDEPENDENT
    picture_type: type[PictureBody] = Tile

    def __init__(self, weights_id: int, factors: Factors) -> None:
        self.weights_id, self._factors = weights_id, factors

    def encoder(self, runners: Runners, views: int) -> PaperEncoder:
        if views == 1:
            raise SemlinkError("The paper's networks need two views. For one camera, use the `edge` preset.")
        return PaperEncoder(runners, self._factors)

    def decoder(self, runners: Runners) -> PaperDecoder:
        return PaperDecoder(runners, self._factors)
