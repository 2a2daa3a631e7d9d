"""Decoding a stream's H.264, whatever has been lost from it or done to it."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from numpy.typing import NDArray

from .....engines.parts.predicted import ZERO_LEVEL
from ..pictures import Planes, Scale
from .units import (
    PICTURE_NUMBERS,
    PICTURE_PARAMETERS,
    SEQUENCE_PARAMETERS,
    START_CODE,
    SliceHeader,
    Unit,
    UnitError,
    check_parameters,
    repeated_picture,
    slice_header,
)
from .x264 import MAX_QP

_ROW_ALIGNMENT_PX = 64
"""FFmpeg rounds a width up to this before it compares a picture with its limit."""
_QUANTISERS_HEADER = struct.Struct("INNii")
"""FFmpeg's AVVideoEncParams. Each block follows as x, y, width, height and an offset from the picture's quantiser."""


@dataclass(frozen=True, eq=False)
class DecodedView:
    """Its maps are [rows, columns] of macroblocks."""

    planes: Planes
    quantisers: NDArray[np.uint8]
    lost: NDArray[np.bool_]
    """Where this frame's own slices were missing or damaged. Damage that earlier frames passed on is not marked."""


class Decoder:
    """For one scale. It never raises on what a stream holds: what cannot be used is counted, and shows as lost."""

    def __init__(self, scale: Scale, views: int) -> None:
        self.has_picture = False
        """Whether a refresh has come. Until then the views are grey."""
        self.rejected_units = 0
        self._scale = scale
        self._context = av.CodecContext.create("h264", "r")
        self._context.thread_count = 1
        self._context.options = {
            "export_side_data": "venc_params",
            "flags": "low_delay+output_corrupt",
            "max_pixels": str((scale.coded_width + _ROW_ALIGNMENT_PX) * scale.coded_height),
        }
        self._parameters: dict[int, bytes] = {}
        self._pictures = 0
        """Since the last refresh."""
        self._references: dict[int, av.VideoFrame] = {}
        """Each view's latest picture. FFmpeg predicts from the very memory that it hands out."""
        self._replacements: dict[int, Planes] = {}
        self._early: tuple[dict[SliceHeader, Unit], DecodedView | None] | None = None
        luma = np.full((scale.coded_height, scale.coded_width), ZERO_LEVEL, np.uint8)
        grey = Planes(luma, luma[::2].reshape(len(luma) // 2, -1, 2))
        everywhere = np.ones(scale.macroblocks, bool)
        self._stand_ins = [DecodedView(grey, np.full(scale.macroblocks, MAX_QP, np.uint8), everywhere)] * views

    def decode(self, units: Iterable[Unit]) -> list[DecodedView]:
        """Take what came of one frame, in any order. Frames come in order, and lost ones may be left out.

        A view of which nothing came repeats the one before it.
        """
        return list(self.in_turn(units))

    def in_turn(self, units: Iterable[Unit]) -> Iterator[DecodedView]:
        """The same, but each view is decoded only when it is drawn, so that the one before can be replaced first."""
        slices, (early, self._early) = self._sorted(units), (self._early, None)
        return (
            (early[1] if early and early[0] == own else self._view(view, own)) or self._stand_ins[view]
            for view, own in enumerate(slices)
        )

    def decode_early(self, units: Sequence[Unit]) -> DecodedView | None:
        """Take all of the next frame's first view. It is not decoded again when the frame is given."""
        rejected, slices = self.rejected_units, self._sorted(units)[0]
        self.rejected_units = rejected
        self._early = slices, self._view(0, slices)
        return self._early[1]

    def _sorted(self, units: Iterable[Unit]) -> list[dict[SliceHeader, Unit]]:
        slices: list[dict[SliceHeader, Unit]] = [{} for _ in self._stand_ins]
        for unit in units:
            try:
                if unit.kind in (SEQUENCE_PARAMETERS, PICTURE_PARAMETERS):
                    check_parameters(unit.data, self._scale.macroblocks, len(slices))
                    self._parameters[unit.kind] = unit.data
                else:
                    header = self._checked_header(unit)
                    slices[unit.view][header] = unit
            except UnitError:
                self.rejected_units += 1
        return slices

    def replace_reference(self, view: int, planes: Planes) -> None:
        """Have later pictures predicted from these planes, in place of the view's latest."""
        self._replacements[view] = planes

    def _checked_header(self, unit: Unit) -> SliceHeader:
        header, (rows, columns) = slice_header(unit.data), self._scale.macroblocks
        fits = 0 < unit.macroblocks <= rows * columns - header.first_macroblock
        if not fits or header.picture_number % len(self._stand_ins) != unit.view:
            raise UnitError("A slice lies outside its picture, or in the other view.")
        return header

    def _view(self, view: int, slices: dict[SliceHeader, Unit]) -> DecodedView | None:
        headers = sorted(slices, key=lambda header: header.first_macroblock)
        if not headers or len(self._parameters) < 2 or not (self.has_picture or headers[0].is_refresh):
            return None
        if len({(header.picture_number, header.is_refresh) for header in headers}) > 1:
            self.rejected_units += len(headers)
            return None
        data = [slices[header].data for header in headers]
        if headers[0].is_refresh:
            self._pictures = 0
            data = [self._parameters[SEQUENCE_PARAMETERS], self._parameters[PICTURE_PARAMETERS], *data]
        lost = np.ones(self._scale.macroblocks, bool)
        for header in headers:
            lost.ravel()[header.first_macroblock :][: slices[header].macroblocks] = False
        # Left to itself, FFmpeg would fill a gap with the last picture, which may be of the other view.
        while (number := self._pictures % PICTURE_NUMBERS) != headers[0].picture_number:
            self._picture(repeated_picture(number, min(self._pictures, len(self._stand_ins)), lost.size))
        for side in self._replacements.keys() & self._references.keys():
            _overwrite(self._references[side], self._replacements[side])
        picture = self._picture(data)
        if picture is None or (picture.is_corrupt and not lost.any()):
            self.rejected_units += len(headers)
            return None
        self.has_picture = True
        self._replacements.pop(view, None)
        decoded = _decoded(picture, lost)
        self._stand_ins[view] = replace(decoded, lost=np.ones_like(lost))
        return decoded

    def _picture(self, units: Sequence[bytes]) -> av.VideoFrame | None:
        view, self._pictures = self._pictures % len(self._stand_ins), self._pictures + 1
        try:
            pictures = self._context.decode(av.Packet(START_CODE.join([b"", *units])))
        except av.FFmpegError:
            return None
        if not pictures:
            return None
        self._references[view] = pictures[-1]
        return pictures[-1]


def _samples(picture: av.VideoFrame) -> list[NDArray[np.uint8]]:
    planes: Sequence[Any] = picture.planes
    return [np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in planes]


def _overwrite(picture: av.VideoFrame, planes: Planes) -> None:
    luma, blue, red = _samples(picture)
    luma[:], blue[:], red[:] = planes.luma, planes.chroma[..., 0], planes.chroma[..., 1]


def _decoded(picture: av.VideoFrame, lost: NDArray[np.bool_]) -> DecodedView:
    luma, *chroma = _samples(picture)
    # `picture.side_data` would tie the picture into a cycle, and keep its memory until Python next looks for those.
    table = SideDataContainer(picture)[Type.VIDEO_ENC_PARAMS]  # type: ignore[call-arg]
    _, start, _, _, qp = _QUANTISERS_HEADER.unpack_from(table)
    offsets = np.frombuffer(table, np.int32, offset=start).reshape(*lost.shape, -1)[..., 4]  # type: ignore[call-overload]
    planes = Planes(luma.copy(), np.asarray(cv2.merge(chroma)))
    return DecodedView(planes, np.clip(qp + offsets, 0, MAX_QP).astype(np.uint8), lost)
