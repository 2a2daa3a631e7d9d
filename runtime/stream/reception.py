"""A receiver's statistics: what came, what was dropped, and how late the frames were."""

from ...common.errors import SemlinkError
from ..support.statistics import Recent
from ..wire.assembly import PacketCounts
from ..wire.inbound import LinkState

DEFAULT_FINISH_MS = 8.0


class Reception:
    def __init__(self, counts: PacketCounts, finish_ms: float = DEFAULT_FINISH_MS) -> None:
        if not finish_ms >= 0:
            raise SemlinkError(f"The time for finishing a frame must be 0 ms or more, or inf; got {finish_ms}.")
        self.finish_s = finish_ms / 1e3
        self.dropped_frames = self.hurried_frames = self.unwritten_frames = 0
        self.link: dict[str, object] = {}
        """What the link says of itself."""
        self._counts, self._latencies_s = counts, Recent()
        self._offset: LinkState | None = None

    def note_latency(self, latency_s: float, offset: LinkState) -> None:
        self._offset = offset
        self._latencies_s.add(latency_s)

    def report(self) -> dict[str, object]:
        counts, offset = self._counts, self._offset
        return {
            "bytes": counts.bytes,
            "packets": counts.fates(),
            "resent_packets": counts.resent,
            "lost_frames": counts.lost_frames,
            "dropped_frames": self.dropped_frames,
            "hurried_frames": self.hurried_frames,
            "withheld_frames": counts.withheld_frames,
            "unwritten_frames": self.unwritten_frames,
            "latency_ms": self._latencies_s.percentiles_ms(),
            "clock_offset_ms": offset and round(1e3 * offset.ahead_s, 2),
            "clock_uncertainty_ms": offset and round(1e3 * offset.uncertainty_s, 2),
            **self.link,
        }
