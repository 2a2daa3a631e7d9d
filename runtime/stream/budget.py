"""The accounts of a stream: what it may send, what it has sent, and how its frames come. It owns no clock."""

import logging
import math
import re
from bisect import bisect
from collections.abc import Sequence
from numbers import Real

from ...common.errors import SemlinkError
from ..wire.ceiling import TOLERANCE_S
from ..wire.outbound import Allowance
from ..wire.parity import MAX_LOSS
from .planner import SMALLEST_RATIO, Path

DEFAULT_RATIO = 30.0
LEAST_BITRATE = 16e3
END_BYTES = 3 * 120
"""For the packets that end a stream, with their seals and the network's headers."""
_MOST_ALIKE = 120
"""Frames with one time are of a coarse clock. More than this many are of one that has stopped."""
_log = logging.getLogger(__name__)


class Budget:
    """It is either `ratio`, raw 24-bit bytes over bytes sent, or `bitrate`, which may be set between frames.

    A bitrate is a ceiling on the frames of any one second. A ratio is one on any second's count of frames.
    """

    def __init__(
        self, ratio: float | None, bitrate: float | str | None, fps: float, expected_loss: float | None
    ) -> None:
        bitrate = parse_bitrate(bitrate) if isinstance(bitrate, str) else bitrate
        check_budget(ratio, bitrate)
        if not (expected_loss is None or (isinstance(expected_loss, Real) and 0 <= expected_loss <= MAX_LOSS)):
            raise SemlinkError(f"The expected loss must be a share from 0 to {MAX_LOSS:g}; got {expected_loss!r}.")
        self.bytes = self.skipped_frames = self.held_frames = 0
        self.bitrate, self._ratio, self._expected_loss = bitrate, ratio or DEFAULT_RATIO, expected_loss
        self.closing_bytes = 0
        """What may have to follow any frame, if that turns out to be the last."""
        self._allowance, self._cadence, self._stated_frames = Allowance(), Cadence(fps), math.ceil(fps)
        self._spent: list[float] = []
        """By frame, as shares of a second, so that a new bitrate holds at once."""
        self._raw_bytes, self._second_bytes = 0, math.inf

    def follow(self, allowance: Allowance) -> None:
        """Take what the link now allows, and what it has spent since it last said."""
        self._allowance = allowance
        self.bytes += allowance.spent_bytes
        self._charge(allowance.spent_bytes)

    def tick(self, time_s: float, raw_bytes: int, header_bytes: int = 0, room_bytes: float = math.inf) -> Path:
        """Call it for every frame. Its header adds `header_bytes` to a packet, and it may not pass `room_bytes`."""
        step_s, allowance = self._cadence.tick(time_s), self._allowance
        self._raw_bytes += raw_bytes
        if self.bitrate:
            frames, second_bytes = self._cadence.frames, self.bitrate / 8 - END_BYTES
            earlier = max(frames, self._cadence.latest_frames) - 1
        else:
            frames, second_bytes = self._stated_frames, self._stated_frames * raw_bytes / self._ratio
            earlier = frames - 1
        self._second_bytes = second_bytes = max(1.0, second_bytes - self.closing_bytes)
        spent = ([0.0] * earlier + self._spent)[len(self._spent) :]
        self._spent = [*self._spent[-2 * earlier - 1 :], 0.0]
        return Path(
            allowance,
            second_bytes,
            frames,
            [share * second_bytes for share in spent],
            room_bytes=min(room_bytes, second_bytes * (1 - sum(spent)) if self.bitrate else math.inf),
            fps=self._cadence.frames,
            is_uneven=self._cadence.is_uneven,
            step_s=step_s,
            raw_bytes=raw_bytes,
            packet_extra_bytes=self.packet_extra_bytes + header_bytes,
            expected_loss=self._expected_loss,
        )

    def skip(self) -> None:
        """The frame is not sent."""
        if not self._allowance.draining_bps:
            self.held_frames += 1
            return
        if not self.skipped_frames:
            _log.warning("There are too few bits for a useful picture in every frame, so some frames are skipped.")
        self.skipped_frames += 1

    def cost_bytes(self, packets: Sequence[bytes]) -> int:
        return sum(map(len, packets)) + len(packets) * self.packet_extra_bytes

    def spend(self, packets: Sequence[bytes]) -> None:
        self.bytes += sum(map(len, packets)) + len(packets) * self._allowance.seal_bytes
        self._charge(self.cost_bytes(packets))

    def report(self) -> dict[str, object]:
        ratio = round(self._raw_bytes / self.bytes, 2) if self.bytes else None
        return {
            "bytes": self.bytes,
            "ratio": ratio,
            "skipped_frames": self.skipped_frames,
            "held_frames": self.held_frames,
        }

    @property
    def packet_extra_bytes(self) -> int:
        """An uplink's rate must carry the network's own headers too."""
        return self._allowance.seal_bytes + (self._allowance.header_bytes if self.bitrate else 0)

    def _charge(self, size_bytes: int) -> None:
        if self._spent:
            self._spent[-1] += size_bytes / self._second_bytes


class Cadence:
    """How many frames a second really holds. A stated rate is often wrong, and serves only for the first."""

    def __init__(self, fps: float) -> None:
        self.frames = math.ceil(fps)
        """In a busy second of the last three."""
        self.is_uneven = False
        """Whether some seconds hold a few more."""
        self.latest_frames = 0
        """In the second that ends with the latest frame."""
        self._stated_s, self._last_s, self._alike = 1 / fps, math.inf, 0
        self._times_s: list[float] = []
        """On a clock that never runs backwards, and on which no pause is longer than a second."""
        self._counts: dict[float, int] = {}
        """Of the seconds that end at recent frames."""

    def tick(self, time_s: float) -> float:
        """Return the time since the frame before, or the usual one where the times make no sense."""
        step_s, self._last_s = time_s - self._last_s, time_s
        self._alike = self._alike + 1 if step_s == 0 else 0
        if step_s < 0 or self._alike > _MOST_ALIKE:
            step_s = self._stated_s if self._alike else 1 / self.frames
        now_s = self._times_s[-1] + min(step_s, 1) if self._times_s else 0.0
        self._times_s = [*self._times_s[bisect(self._times_s, now_s - 1 + TOLERANCE_S) :], now_s]
        self.latest_frames = len(self._times_s)
        self._counts = {end_s: count for end_s, count in self._counts.items() if end_s > now_s - 3}
        if now_s >= 1 - TOLERANCE_S:
            self._counts[now_s] = self.latest_frames
            counts = sorted(self._counts.values())
            self.frames = counts[len(counts) * 2 // 3]
            self.is_uneven = counts[-1] > self.frames + 1
        elif self._alike:
            self._counts = {now_s: self.latest_frames}
        else:
            self._counts = {}
            interval_s = (now_s + 2 * self._stated_s) / (self.latest_frames + 1)
            # Short steps may be a burst, so the stated rate tempers them. Two long ones show that it is too high.
            interval_s = max(interval_s, now_s / (self.latest_frames - 1) if self.latest_frames > 2 else 0.0)
            self.frames = math.ceil((1 - TOLERANCE_S) / interval_s)
        return step_s


def check_budget(ratio: float | None, bitrate: float | None) -> None:
    if ratio is not None and bitrate is not None:
        raise SemlinkError("Give a ratio or a bitrate, not both.")
    if ratio is not None and not (isinstance(ratio, Real) and SMALLEST_RATIO <= ratio < math.inf):
        raise SemlinkError(f"The ratio must be a number from {SMALLEST_RATIO:g} up; got {ratio!r}.")
    if bitrate is not None and not (isinstance(bitrate, Real) and LEAST_BITRATE <= bitrate < math.inf):
        raise SemlinkError(
            f"The bitrate must be bits a second, from {LEAST_BITRATE:.0f} up, such as 1M; got {bitrate!r}."
        )


def parse_bitrate(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*([kKmMgG]?)(?:bps|bit|bit/s|b/s)?\s*", text)
    if not found:
        raise SemlinkError(f"The bitrate must be bits a second, such as 2M, 1.5M or 800k; got {text!r}.")
    return float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[found[2].lower()]
