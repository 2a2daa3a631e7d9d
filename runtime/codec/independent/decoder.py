"""A frame's patches to a rebuilt pair."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....engines.chains import Runners
from ....engines.parts.link import CONCEALER, REBUILD, REBUILD_BACKGROUND
from ...values.frames import Image, ReceivedFrame
from ...values.grid import LATENTS, grid_shape, shrunk_size
from ...wire.assembly import CodedFrame
from ...wire.packets import STEP_UNIT
from ..concealment.blending import CELL_PX, Mend, mended_by, plainly_mended
from ..concealment.conceal import conceal, conceal_quickly, spynet_flow
from ..protocol import WHOLE, Allowed, Decoder
from .entropy import EntropyTables, decode_patches
from .rate import resized

_MID_GREY_DC = 128 * LATENTS**0.5


class BlockDecoder(Decoder[CodedFrame]):
    """It keeps the last frame, from which lost blocks of the next are concealed."""

    def __init__(self, runners: Runners, tables: EntropyTables) -> None:
        self.conceals_from_other_view = True
        self.mend: Mend = partial(mended_by, runners[CONCEALER]) if CONCEALER in runners else plainly_mended
        self._runners, self._tables = runners, tables
        self._before: Image | None = None
        self._stream: tuple[int, int, int] | None = None
        self._latents = np.empty(0, np.float32)
        self._block_info = np.empty(0, np.float32)

    def finish(self, frame: CodedFrame, allowed: Allowed = WHOLE) -> ReceivedFrame:
        header, patches = frame.header, frame.patches
        width, height = shrunk_size(header.width, header.height, patches[0].shrink)
        grid = (2, *grid_shape(width, height))
        step = patches[0].step / STEP_UNIT
        if self._stream != (header.stream_id, width, height):
            self._stream = (header.stream_id, width, height)
            self._before = None
            # The networks see a lost block as it last arrived, or else grey.
            self._latents = np.zeros((*grid, LATENTS), np.float32)
            self._latents[..., 0] = _MID_GREY_DC
            self._block_info = np.tile(np.array([step, 0, 0], np.float32), (*grid, 1))
        arrived = decode_patches(self._tables, patches, self._latents, self._block_info)[: 1 if frame.is_mono else 2]

        views = self._hurried(arrived) if allowed.is_hurried else self._rebuilt(arrived, step)
        # A copy, since the caller may draw on the frame.
        self._before = views.copy()
        whole = [resized(view[:height, :width], (header.width, header.height)) for view in views[: len(arrived)]]
        return frame.received(whole, 1 - float(arrived.mean()))

    def _hurried(self, arrived: NDArray[np.bool_]) -> Image:
        self.flow_px = None
        cells = np.asarray(self._runners["synthesis"].resident({"latents": self._latents})["cells"])
        # Each row of a cell moves as one value.
        rows = np.ascontiguousarray(cells).view(f"V{3 * CELL_PX}").swapaxes(2, 3).copy()
        views: Image = rows.view(np.uint8).reshape(2, CELL_PX * cells.shape[1], -1, 3)
        for side, own in enumerate(arrived):
            if not own.all():
                conceal_quickly(views[side], own, None if self._before is None else self._before[side])
        return views

    def _rebuilt(self, arrived: NDArray[np.bool_], step: float) -> Image:
        tensors: dict[str, Any] = {"latents": self._latents, "block_info": self._block_info}
        tensors["step"] = np.full((2, 1, 1, 1), step, np.float32)
        if self._block_info[..., 2].any():
            outputs = self._runners.chains[REBUILD].resident(tensors)
        else:
            channels = int(self._runners["key_decoder"].stage.outputs[0].shape[-1])
            # One value for all, which a GPU fills in for itself.
            shape = (2, 2 * arrived.shape[1], 2 * arrived.shape[2], channels)
            tensors["key_features"] = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), shape, (0, 0, 0, 0))
            outputs = self._runners.chains[REBUILD_BACKGROUND].resident(tensors)
        views, self.flow_px = np.asarray(outputs["rebuilt"]), outputs["flow_px"]
        if not arrived.all():
            # Concealment runs SpyNet again, which overwrites a flow that is still on a GPU.
            self.flow_px = np.asarray(self.flow_px)
            is_stereo = self.conceals_from_other_view and len(arrived) == 2
            stereo_flow = partial(spynet_flow, self._runners["spynet"]) if is_stereo else None
            views[: len(arrived)] = conceal(views[: len(arrived)], arrived, self._before, stereo_flow, self.mend)
        return views
