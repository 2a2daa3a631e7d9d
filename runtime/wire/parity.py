"""Error correction: how much parity a frame gets, and the order of sending."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .erasure import MAX_DATA_ROWS, MAX_PARITY_ROWS, parity_rows
from .packets import Body, FrameHeader, Parity, body_row, row_packets

USUAL_LOSS = 0.1
"""What key areas are protected against at the least, unless the link is known to lose nothing."""
MAX_LOSS = 0.4
_KEY_MARGIN, _BACKGROUND_MARGIN = 2.0, 0.5
"""Parity beyond the expected losses, in their standard deviations."""
_USUAL_SHARE = 0.125
"""Of a frame's packets, the most that parity takes against losses that may never come."""


@dataclass(frozen=True)
class Protection:
    """Counts of parity packets."""

    key: int = 0
    """For boxes, calibration, sound and the patches that hold key areas."""
    background: int = 0

    @classmethod
    def against(cls, loss: float, key_packets: float, background_packets: float) -> "Protection":
        """Share out a frame's room, in packets, on a link that loses the share `loss`."""
        loss = min(loss, MAX_LOSS)
        affordable = max(_USUAL_SHARE, 2 * loss) * (key_packets + background_packets)
        key = min(_expected_losses(key_packets, max(loss, USUAL_LOSS), _KEY_MARGIN), int(affordable))
        return cls(key, min(_expected_losses(background_packets, loss, _BACKGROUND_MARGIN), int(affordable) - key))


def _expected_losses(packets: float, loss: float, margin: float) -> int:
    groups = math.ceil(packets / MAX_DATA_ROWS)
    return round(packets * loss + margin * math.sqrt(groups * packets * loss * (1 - loss)))


def protected_packets(
    header: FrameHeader, key: Sequence[Body], background: Sequence[Body], protection: Protection
) -> list[bytes]:
    """Return a frame's packets with each group spread evenly among the others, so that a burst takes few of any."""
    bodies, packets, places = [*key, *background], list[bytes](), list[float]()
    for first, end, parity_count in (
        *_groups(0, len(key), protection.key),
        *_groups(len(key), len(background), protection.background),
    ):
        rows = list(map(body_row, bodies[first:end]))
        numbered = list(enumerate(rows, first))
        if parity_count:
            parities = enumerate(parity_rows(rows, parity_count))
            numbered += [(first, body_row(Parity(len(rows), row, data))) for row, data in parities]
        # A group with no parity goes last, so that a frame which is whole has nothing still on its way.
        lead = 0.5 if parity_count else 0
        places += [(place - lead) / len(numbered) for place in range(1, len(numbered) + 1)]
        packets += row_packets(header, len(bodies), numbered)
    return [packets[index] for index in sorted(range(len(places)), key=places.__getitem__)]


def _groups(first: int, count: int, parity_count: int) -> list[tuple[int, int, int]]:
    """Each with its first index, its end, and its count of parity packets."""
    if not (count and parity_count):
        return [(first, first + count, 0)]
    groups = max(math.ceil(count / MAX_DATA_ROWS), math.ceil(parity_count / MAX_PARITY_ROWS))
    groups = min(groups, count)
    edges = [(first + count * group // groups, parity_count * group // groups) for group in range(groups + 1)]
    return [
        (start, end, min(after - before, MAX_PARITY_ROWS))
        for (start, before), (end, after) in itertools.pairwise(edges)
    ]
