"""The packets that may be asked for again, and which of those that are asked for are due."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..feedback.congestion import Sent
from ..feedback.control import Wants
from ..packets import MAX_PACKET_BYTES
from .planning import LONGEST_WAIT_S

_KEPT_S = LONGEST_WAIT_S + 0.2
_MOST_RESENDINGS = 9


@dataclass(eq=False)
class Kept:
    packet: bytes
    sending: Sent | None = None
    """The latest; or None, while it waits to leave."""
    resendings: int = 0


@dataclass
class _Frame:
    queued_s: float
    data: dict[int, Kept] = field(default_factory=dict)
    parity: Kept | None = None
    """Its last."""
    credit_bytes: int = (_MOST_RESENDINGS - 1) * MAX_PACKET_BYTES
    """What may still be resent, with its own size added. A frame of a packet or two may need each several times."""


class History:
    def __init__(self) -> None:
        self._frames: OrderedDict[int, _Frame] = OrderedDict()

    def keep(self, number: int, index: int | None, kept: Kept, now_s: float) -> None:
        """Parity has no index."""
        self._forget(now_s)
        frame = self._frames.setdefault(number, _Frame(now_s))
        frame.credit_bytes += len(kept.packet)
        if index is None:
            frame.parity = kept
        else:
            frame.data[index] = kept

    def clear(self) -> None:
        self._frames.clear()

    def due(self, wants: Wants, is_lost: Callable[[Sent], bool], now_s: float) -> Iterator[tuple[Kept, int]]:
        """Yield each packet to resend with the number of that resending. One that was lost twice goes twice."""
        self._forget(now_s)
        for offset, first, count in wants.runs:
            frame = self._frames.get(wants.next_number + offset)
            # Parity that is on its way may spare the resending.
            if frame is None or (frame.parity and not (frame.parity.sending and is_lost(frame.parity.sending))):
                continue
            for index in range(first, min(first + count, len(frame.data))):
                if (kept := frame.data.get(index)) and kept.sending and is_lost(kept.sending):
                    for _ in range(2 if kept.resendings else 1):
                        if kept.resendings < _MOST_RESENDINGS and frame.credit_bytes >= len(kept.packet):
                            kept.resendings, kept.sending = kept.resendings + 1, None
                            frame.credit_bytes -= len(kept.packet)
                            yield kept, kept.resendings

    def _forget(self, now_s: float) -> None:
        while self._frames and next(iter(self._frames.values())).queued_s < now_s - _KEPT_S:
            self._frames.popitem(last=False)
