"""x264, set up to code each picture at once, at the quantisers that it is given."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType

from ....engines.parts.predicted import MACROBLOCK_PX
from .pictures import Planes, Scale
from .units import MAX_UNIT_BYTES, REFRESH_SLICE, SEI, SLICE, START_CODE, Unit, kind_of, slice_header

MAX_QP = 51
EMPTY_QP = 69
"""x264 takes quantisers past H.264's last, and drops more and more of the picture. At this one it sends nothing new."""
Area = tuple[slice, slice, float]
"""Rows and columns of macroblocks, and their quantiser."""

_PLAIN_QP = 26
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
    "chroma-qp-offset": -4,
    "slice-max-size": MAX_UNIT_BYTES,
    "fullrange": "on",
    "colormatrix": "smpte170m",
    "chromaloc": 1,
}
_VIEWS_IN_TURN = {"frame-packing": 5}
"""Makes a left view's first reference the left view before it, so that its still areas are skipped."""


class X264:
    def __init__(self, scale: Scale, views: int) -> None:
        settings = _SETTINGS | {"ref": views} | (_VIEWS_IN_TURN if views == 2 else {})
        self._context = context = av.CodecContext.create("libx264", "w")
        context.width, context.height, context.pix_fmt = scale.coded_width, scale.coded_height, "nv12"
        context.time_base, context.thread_count = _TIME_BASE, 1
        context.options = {
            "preset": "veryfast",
            "tune": "psnr,zerolatency",
            "forced-idr": "1",
            "x264-params": ":".join(f"{name}={value}" for name, value in settings.items()),
        }
        self._scale, self._views, self._pictures = scale, views, 0

    def code(self, planes: Planes, qp: float, areas: Sequence[Area], *, refresh: bool = False) -> list[Unit]:
        """Code the next view in turn. Only the first can be a `refresh`.

        Where areas overlap, the first one holds. All else is coded at `qp`.
        """
        samples = np.concatenate([planes.luma, planes.chroma.reshape(-1, planes.luma.shape[1])])
        rows, columns = self._scale.macroblocks
        everywhere = (slice(0, rows), slice(0, columns), qp)
        picture = _with_areas(av.VideoFrame.from_numpy_buffer(samples, "nv12"), [*areas, everywhere])
        picture.pts, picture.pict_type = self._pictures, PictureType.I if refresh else PictureType.NONE
        (packet,) = self._context.encode(picture)
        view, end, units = self._pictures % self._views, rows * columns, []
        self._pictures += 1
        for data in (part.rstrip(b"\0") for part in reversed(bytes(packet).split(START_CODE)[1:])):
            start = slice_header(data).first_macroblock if kind_of(data) in (SLICE, REFRESH_SLICE) else end
            if kind_of(data) != SEI:
                units.append(Unit(view, data, end - start))
            end = start
        return units[::-1]


def _with_areas(picture: av.VideoFrame, areas: Sequence[Area]) -> av.VideoFrame:
    graph = av.filter.Graph()
    graph.threads = 1
    nodes = [graph.add_buffer(width=picture.width, height=picture.height, format=picture.format, time_base=_TIME_BASE)]
    for rows, columns, qp in areas:
        x0, y0, x1, y1 = (MACROBLOCK_PX * edge for edge in (columns.start, rows.start, columns.stop, rows.stop))
        offset = (min(qp, EMPTY_QP) - _PLAIN_QP) / MAX_QP
        nodes.append(graph.add("addroi", f"x={x0}:y={y0}:w={x1 - x0}:h={y1 - y0}:qoffset={offset:.4f}"))
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    graph.vpush(picture)
    return graph.vpull()
