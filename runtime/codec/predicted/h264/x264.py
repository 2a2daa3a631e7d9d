"""x264, set up to code each picture at once, at the quantisers that it is given."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.frame import PictureType

from .....common.errors import SemlinkError
from .....engines.parts.predicted import MACROBLOCK_PX
from ..pictures import Planes, Scale
from .units import MAX_UNIT_BYTES, REFRESH_SLICE, SEI, SLICE, START_CODE, Unit, interleaved, kind_of, slice_header

MAX_QP = 51
Area = tuple[slice, slice, float]
"""Rows and columns of macroblocks, and their quantiser."""

_PLAIN_QP = 26
_INTERLEAVING_BYTES, _FEWEST_REGIONS = 2, 32
_TIME_BASE = Fraction(1, 25)
_SETTINGS = {
    # PyAV cannot change the quantiser of an open encoder. So x264 holds one quantiser, and each picture brings offsets
    # from it, as regions of interest. FFmpeg passes those on only while adaptive quantisation is on.
    "crf": _PLAIN_QP,
    "qcomp": 1,
    "ipratio": 1,
    "aq-mode": 1,
    "aq-strength": 0.0001,
    "keyint": "infinite",
    "scenecut": 0,
    "weightp": 0,
    "trellis": 1,
    "dct-decimate": 0,
    "partitions": "p8x8,i8x8",
    "chroma-qp-offset": -4,
    "slice-max-size": MAX_UNIT_BYTES - _INTERLEAVING_BYTES,
    "fullrange": "on",
    "colormatrix": "smpte170m",
    "chromaloc": 1,
}
_VIEWS_IN_TURN = {"ref": 2, "frame-packing": 5, "fast-pskip": 0}
"""Makes a left view's first reference the left view before it, so that its still areas are skipped."""
_SMALL_VIEW, _SMALL_VIEW_PIXELS = {"ref": 1, "subme": 6, "fast-pskip": 0}, 500_000
"""One small view leaves time for a closer search."""
_QUICK_SEARCH = {"subme": 1, "me": "dia"}
"""For two large views of a still scene. It saves over a quarter of the time, for under 0.1 dB."""
_VIEWS_APART = {"ref": 1, "dpb-size": 2}
"""x264 skips a block only if its first reference matches, and for a right view that is always the left view.

On a still scene, an encoder for each view therefore takes half the time and two thirds of the bytes.
"""


class X264:
    def __init__(self, scale: Scale, views: int) -> None:
        if "libx264" not in av.codecs_available:
            raise SemlinkError(
                "Predicted coding needs libx264, and this PyAV's FFmpeg has none. Install PyAV's own wheel "
                "(pip install --force-reinstall --only-binary av av), or use --coding independent."
            )
        is_small = scale.coded_width * scale.coded_height <= _SMALL_VIEW_PIXELS
        if views == 2:
            layouts = (
                [_VIEWS_APART | ({} if is_small else _QUICK_SEARCH)] * 2 if scale.views_apart else [_VIEWS_IN_TURN]
            )
        else:
            layouts = [_SMALL_VIEW if is_small else {"ref": 1}]
        self._contexts = [_context(scale, _SETTINGS | layout) for layout in layouts]
        self._canvas: _Canvas | None = None
        self._scale, self._views, self._pictures, self._is_refresh = scale, views, 0, False

    def code(self, planes: Planes, qp: float, areas: Sequence[Area], *, refresh: bool = False) -> list[Unit]:
        """Code the next view in turn. Only the first can start a `refresh`.

        Where areas overlap, the first one holds. All else is coded at `qp`.
        """
        view, is_apart = self._pictures % self._views, len(self._contexts) > 1
        self._is_refresh = self._is_refresh and is_apart if view else refresh
        rows, columns = self._scale.macroblocks
        picture = self._filled(planes, [*areas, (slice(0, rows), slice(0, columns), qp)])
        picture.pts, picture.pict_type = self._pictures, PictureType.I if self._is_refresh else PictureType.NONE
        (packet,) = self._contexts[view if is_apart else 0].encode(picture)
        self._pictures += 1
        end, units = rows * columns, []
        for data in (part.rstrip(b"\0") for part in reversed(bytes(packet).split(START_CODE)[1:])):
            if kind_of(data) in (SLICE, REFRESH_SLICE):
                start = slice_header(data).first_macroblock
                units.append(Unit(view, interleaved(data, view) if is_apart else data, end - start))
                end = start
            elif kind_of(data) != SEI and view == 0:
                units.append(Unit(view, data))
        return units[::-1]

    def _filled(self, planes: Planes, areas: Sequence[Area]) -> av.VideoFrame:
        if self._canvas is None or len(self._canvas.regions) < len(areas):
            self._canvas = _Canvas(self._scale, max(_FEWEST_REGIONS, 2 * len(areas)))
        canvas = self._canvas
        canvas.luma[:], canvas.chroma[:] = planes.luma, planes.chroma.reshape(canvas.chroma.shape)
        canvas.regions[:, 1:5] = 0
        canvas.regions[: len(areas), 1:] = [
            (
                *(MACROBLOCK_PX * edge for edge in (rows.start, rows.stop, columns.start, columns.stop)),
                round(100 * (min(qp, MAX_QP) - _PLAIN_QP)),
                100 * MAX_QP,
            )
            for rows, columns, qp in areas
        ]
        return canvas.picture


def _context(scale: Scale, settings: Mapping[str, object]) -> av.VideoCodecContext:
    context = av.CodecContext.create("libx264", "w")
    context.width, context.height, context.pix_fmt = scale.coded_width, scale.coded_height, "nv12"
    context.time_base, context.thread_count = _TIME_BASE, 1
    context.options = {
        "preset": "veryfast",
        "tune": "psnr,zerolatency",
        "forced-idr": "1",
        "x264-params": ":".join(f"{name}={value}" for name, value in settings.items()),
    }
    return context


class _Canvas:
    """One picture that is filled again for each view, since x264 copies what it is given."""

    def __init__(self, scale: Scale, regions: int) -> None:
        empty = av.VideoFrame(scale.coded_width, scale.coded_height, "nv12")
        self.picture = with_regions(empty, [(0, 0, 1, 1, 0)] * regions)
        planes: Sequence[Any] = self.picture.planes
        rows = (np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in planes)
        self.luma, self.chroma = (own[:, : scale.coded_width] for own in rows)
        self._table = SideDataContainer(self.picture)[Type.REGIONS_OF_INTEREST]  # type: ignore[call-arg]
        memory = (ctypes.c_char * self._table.buffer_size).from_address(self._table.buffer_ptr)
        self.regions = np.frombuffer(memoryview(memory), np.int32).reshape(regions, 7)
        """FFmpeg's AVRegionOfInterest: its own size; top, bottom, left and right; and the offset, as a fraction."""


def with_regions(picture: av.VideoFrame, regions: Iterable[tuple[float, float, float, float, float]]) -> av.VideoFrame:
    """Each has x, y, width, height and an offset in quantisers. FFmpeg's filter is PyAV's only way to attach them."""
    graph = av.filter.Graph()
    graph.threads = 1
    nodes = [graph.add_buffer(width=picture.width, height=picture.height, format=picture.format, time_base=_TIME_BASE)]
    nodes += [
        graph.add("addroi", f"{x}:{y}:{width}:{height}:{qps / MAX_QP:.5f}") for x, y, width, height, qps in regions
    ]
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    graph.vpush(picture)
    return graph.vpull()
