"""Packets of a given size that hold no picture, for tests of the wire alone."""

import math
import random

from semlink.runtime.wire.packets import FrameHeader, Patch, Slices, frame_packets

WEIGHTS = 0xABCD


def patch_packets(number, size_bytes, stream=1, time_s=0.0):
    count = math.ceil(size_bytes / 1120)
    bodies = [Patch(800, 400, 6, 0, 0, bytes(max(0, size_bytes // count - 43)))] * count
    return frame_packets(FrameHeader(stream, WEIGHTS, number, round(time_s * 1e9), 64, 64), bodies)


def slices(size_bytes, is_refresh=False, extra_bytes=0, seed=0):
    count, draw = math.ceil(size_bytes / (1090 + extra_bytes)), random.Random(seed)
    unit_bytes = max(1, int(size_bytes) // count - 39 - extra_bytes)
    return [Slices(2, 1, is_refresh, ((0, 1, draw.randbytes(unit_bytes)),)) for _ in range(count)]
