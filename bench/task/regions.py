"""x265 with quantiser offsets, so that it can be given the boxes that semlink has."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import av
import av.filter
from av.video.reformatter import ColorRange

from ...runtime.values.frames import Box, Image
from ..peers import _EXACT_COLOUR, PEERS, Coded, Peer, decoded_video

_QP_RANGE = 51
_QP_PER_DOUBLING = 6
_GOLDEN = (5**0.5 - 1) / 2


def x265_with_regions(regions: Sequence[Sequence[Box]], gain: float) -> Peer:
    """Each picture's regions of interest, on whole pixels, are quantised `gain` times more finely than the rest.

    On unrelated pictures x265 gives every block the same whole QP, so its size moves in steps of 13%. Here each picture
    is offset by its own fraction of a QP, and they cross such a step one at a time.
    """
    settings = "bframes=0:log-level=error:info=0" + ":qg-size=16" * any(regions)

    def code(images: Sequence[Image], fps: float, crf: float) -> Coded:
        height, width = images[0].shape[:2]
        options = {"preset": "medium", "tune": "psnr", "crf": f"{crf:.3f}", "x265-params": settings}
        encoder = av.CodecContext.create("libx265", "w")
        assert isinstance(encoder, av.VideoCodecContext)
        encoder.options, encoder.width, encoder.height, encoder.thread_count = options, width, height, 0
        encoder.pix_fmt, encoder.color_range = "yuv444p", ColorRange.JPEG
        encoder.framerate = rate = Fraction(fps).limit_denominator(1001)
        encoder.time_base, coded = 1 / rate, list[bytes]()
        for number, (image, boxes) in enumerate(zip(images, regions, strict=True)):
            fraction = (0.5 + number * _GOLDEN) % 1 - 0.5
            offsets = [(box, fraction - _QP_PER_DOUBLING * math.log2(gain)) for box in boxes]
            frame = _with_offsets(image, [*offsets, (Box(0, 0, width, height), fraction)])
            frame.pts, frame.time_base = number, 1 / rate
            coded += map(bytes, encoder.encode(frame))
        coded += map(bytes, encoder.encode(None))
        return Coded(lambda: list(decoded_video("hevc", coded).values()), coded)

    return replace(PEERS["x265"], code=code)


def _with_offsets(image: Image, offsets_qp: Sequence[tuple[Box, float]]) -> av.VideoFrame:
    """FFmpeg's filter is the only way in which PyAV can attach regions. Where two overlap, the first counts."""
    frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
        format="yuv444p", interpolation=_EXACT_COLOUR, dst_color_range=ColorRange.JPEG
    )
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    filters = [
        graph.add("addroi", f"{box.x0}:{box.y0}:{box.x1 - box.x0}:{box.y1 - box.y0}:{qp / _QP_RANGE:.5f}")
        for box, qp in offsets_qp
    ]
    graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
