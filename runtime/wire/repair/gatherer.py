"""A receiver's two halves, joined: what the link lets in is assembled, and what is missing is asked for."""

from collections.abc import Iterable

from ..assembly import Assembler, CodedFrame
from ..inbound import Inbound


class Gatherer:
    def __init__(self, inbound: Inbound, assembler: Assembler) -> None:
        self._inbound, self._assembler = inbound, assembler
        self._counted = self._totals()
        self.is_heard = False
        """Whether the latest packets held any of use."""
        inbound.wants = assembler.wants

    def push(self, packets: Iterable[bytes], now_s: float) -> list[CodedFrame]:
        """Take what `Inbound` gave, or nothing at a deadline, and return the frames that are due."""
        assembler, counts = self._assembler, self._assembler.counts
        assembler.round_trip_s, used_bytes = self._inbound.round_trip_s(assembler.stream_id), counts.bytes
        frames = [frame for packet in packets for frame in assembler.push(packet, now_s)] + assembler.expire(now_s)
        self.is_heard = counts.bytes != used_bytes
        self._count()
        return frames

    def flush(self) -> list[CodedFrame]:
        self._inbound.drop_held()
        self._count()
        return self._assembler.flush()

    def _totals(self) -> tuple[int, int, int]:
        return self._inbound.overhead_bytes, self._inbound.refusals.rejected, self._inbound.refusals.replayed

    def _count(self) -> None:
        counts, before, self._counted = self._assembler.counts, self._counted, self._totals()
        counts.bytes += self._counted[0] - before[0]
        counts.rejected += self._counted[1] - before[1]
        counts.late += self._counted[2] - before[2]
