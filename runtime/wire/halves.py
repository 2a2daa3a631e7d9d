"""Datagrams in two halves, for a path that silently drops large ones. docs/format.md gives the layout."""

import math
from collections.abc import Hashable

from .packets import MAX_PACKET_BYTES
from .recent import put_last

HALF_MAGIC = b"SH"
_NAME_BYTES = 4
HALF_HEAD_BYTES = len(HALF_MAGIC) + 1 + _NAME_BYTES
_LARGEST_WHOLE_BYTES = MAX_PACKET_BYTES // 2
_MOST_WAITING = 256
_PROOFS = 8


class Halver:
    """It starts, for good, once large packets have been lost many times while smaller ones around them came."""

    def __init__(self) -> None:
        self.is_needed = False
        self._least_lost_bytes, self._proofs, self._follows_loss = math.inf, 0, False

    def note(self, size_bytes: int, *, has_arrived: bool) -> None:
        """Take each datagram's fate, in the order in which they left."""
        if not has_arrived:
            if size_bytes > _LARGEST_WHOLE_BYTES:
                self._least_lost_bytes, self._follows_loss = min(self._least_lost_bytes, size_bytes), True
            return
        if size_bytes >= self._least_lost_bytes:
            self._least_lost_bytes, self._proofs = math.inf, 0
        else:
            self._proofs += self._follows_loss
        self.is_needed, self._follows_loss = self.is_needed or self._proofs >= _PROOFS, False

    def datagrams(self, whole: bytes) -> list[bytes]:
        if not self.is_needed or len(whole) <= _LARGEST_WHOLE_BYTES:
            return [whole]
        middle, name = len(whole) // 2, whole[-_NAME_BYTES:]
        return [HALF_MAGIC + b"\0" + name + whole[:middle], HALF_MAGIC + b"\1" + name + whole[middle:]]


class Joiner:
    """What it joins is checked afterwards, as any datagram is."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[Hashable, bytes, bool], bytes] = {}

    def push(self, half: bytes, source: Hashable) -> bytes | None:
        is_second, name, data = half[2:3] == b"\1", half[3:HALF_HEAD_BYTES], half[HALF_HEAD_BYTES:]
        if (other := self._waiting.pop((source, name, not is_second), None)) is None:
            put_last(self._waiting, (source, name, is_second), data, _MOST_WAITING)
            return None
        return other + data if is_second else data + other
