"""What each frame may take. It owns no clock: the caller gives the capture times."""

import math
import re
import statistics
from collections import deque
from collections.abc import Sequence
from numbers import Real

from ...common.errors import SemlinkError
from ..codec.protocol import FrameBudget
from ..values.frames import MAX_FPS
from ..wire.outbound import Allowance
from ..wire.parity import MAX_LOSS

DEFAULT_RATIO = 30.0
_SMALLEST_RATIO = 2.0
_CREDIT_BYTES = 512
"""What the link may spend between frames before one is made smaller for it. Frames mostly leave that much unused."""
_INTERVALS = 15
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}


class Budget:
    """It is either `ratio`, raw 24-bit bytes over bytes sent, or `bitrate`. The path may lower both."""

    def __init__(
        self, ratio: float | None, bitrate: float | str | None, fps: float, expected_loss: float | None
    ) -> None:
        bitrate = parse_bitrate(bitrate) if isinstance(bitrate, str) else bitrate
        check_budget(ratio, bitrate)
        if not (expected_loss is None or (isinstance(expected_loss, Real) and 0 <= expected_loss <= MAX_LOSS)):
            raise SemlinkError(f"The expected loss must be a share from 0 to {MAX_LOSS:g}; got {expected_loss!r}.")
        self.bytes = self._raw_bytes = self._owed_bytes = self._asked_bytes = 0
        self._ratio, self._bitrate, self._expected_loss = ratio or DEFAULT_RATIO, bitrate, expected_loss
        self._allowance = Allowance()
        self._stated_interval_s, self._intervals_s = 1 / fps, deque[float](maxlen=_INTERVALS)
        self._last_s = math.inf

    @property
    def interval_s(self) -> float:
        """Between frames, as they really come. A stated rate is often wrong."""
        return statistics.median_low(self._intervals_s) if self._intervals_s else self._stated_interval_s

    def follow(self, allowance: Allowance) -> None:
        """Take what the link now allows, and what it has spent since it last said."""
        self._allowance = allowance
        self.bytes += allowance.spent_bytes
        self._owed_bytes += allowance.spent_bytes

    def for_frame(self, time_s: float, raw_bytes: int, saved_bytes: int = 0) -> FrameBudget:
        """`saved_bytes` are kept back for what must be sent after the last frame."""
        if (interval_s := round(time_s - self._last_s, 9)) >= 1 / MAX_FPS:
            self._intervals_s.append(interval_s)
        self._last_s = time_s
        self._raw_bytes += raw_bytes
        asked_bytes = raw_bytes / self._ratio if self._bitrate is None else self._bitrate / 8 * self.interval_s
        self._asked_bytes = int(min(asked_bytes, raw_bytes / _SMALLEST_RATIO))
        share_bytes = int(min(self._asked_bytes, self._allowance.rate_bps / 8 * self.interval_s))
        saved_bytes += max(0, self._owed_bytes - _CREDIT_BYTES)
        self._owed_bytes -= self._asked_bytes
        loss = None if self._expected_loss == 0 else self._expected_loss or self._allowance.loss
        return FrameBudget(share_bytes - saved_bytes, self._allowance.seal_bytes, loss)

    def spend(self, packets: Sequence[bytes]) -> None:
        size_bytes = sum(map(len, packets)) + len(packets) * self._allowance.seal_bytes
        self.bytes += size_bytes
        self._owed_bytes = min(max(0, self._owed_bytes + size_bytes), self._asked_bytes + _CREDIT_BYTES)

    def report(self) -> dict[str, object]:
        return {"bytes": self.bytes, "ratio": round(self._raw_bytes / self.bytes, 2) if self.bytes else None}


def check_budget(ratio: float | None, bitrate: float | None) -> None:
    if ratio is not None and bitrate is not None:
        raise SemlinkError("Give a ratio or a bitrate, not both.")
    if ratio is not None and not (isinstance(ratio, Real) and _SMALLEST_RATIO <= ratio < math.inf):
        raise SemlinkError(f"The ratio must be a number from {_SMALLEST_RATIO:g} up; got {ratio!r}.")
    if bitrate is not None and not (isinstance(bitrate, Real) and 0 < bitrate < math.inf):
        raise SemlinkError(f"The bitrate must be a number above 0; got {bitrate!r}.")


def parse_bitrate(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*([kKmMgG]?)(?:bps|bit|bit/s|b/s)?\s*", text)
    if not found:
        raise SemlinkError(f"The bitrate must be bits a second, such as 2M, 1.5M or 800k; got {text!r}.")
    return float(found[1]) * _MULTIPLIERS[found[2].lower()]
