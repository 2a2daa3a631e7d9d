"""What each frame may take. It owns no clock: the caller gives the capture times."""

import logging
import math
import re
import statistics
from collections import deque
from collections.abc import Sequence
from numbers import Real

from ...common.errors import SemlinkError
from ..codec.protocol import FrameBudget
from ..values.frames import MAX_FPS
from ..wire.ceiling import Ceiling, frames_a_second
from ..wire.outbound import Allowance
from ..wire.packets import FULL_PACKET_BYTES
from ..wire.parity import MAX_LOSS
from ..wire.repair.planning import BLIND_PARITY_SHARE, parity_share, resending_share

DEFAULT_RATIO = 30.0
_SMALLEST_RATIO = 2.0
_CREDIT_BYTES = 512
"""What the link may spend between frames before one is made smaller for it. Frames mostly leave that much unused."""
_INTERVALS, _LONGEST_REGULAR = 15, 1.8
"""A longer interval than this, beside the usual one, is a gap."""
_PATH_MARGIN = 2
"""A thin path costs frames before it brings one within this factor of useless. Only a thin budget goes further."""
LEAST_BITRATE = 16e3
_END_BYTES = 3 * 120
"""For the packets that end a stream, with their seals and the network's headers."""
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_log = logging.getLogger(__name__)


class Budget:
    """It is either `ratio`, raw 24-bit bytes over bytes sent, or `bitrate`. The path may lower both.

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
        self._allowance, self._ceiling, self._cadence = Allowance(), Ceiling(), Cadence(fps)
        self._ratio_interval_s = 1 / math.ceil(fps)
        self._raw_bytes, self._second_bytes = 0, math.inf
        self._now_s, self._sent_s = 0.0, -math.inf
        """On the ceiling's clock, which never runs backwards."""

    def follow(self, allowance: Allowance) -> None:
        """Take what the link now allows, and what it has spent since it last said."""
        self._allowance = allowance
        self.bytes += allowance.spent_bytes
        charged_bytes = allowance.spent_bytes - (0 if self.bitrate else _CREDIT_BYTES)
        if charged_bytes > 0:
            self._ceiling.spend(self._now_s, charged_bytes / self._second_bytes)

    def for_frame(self, time_s: float, raw_bytes: int, least_bytes: int) -> FrameBudget | None:
        """None for a frame that is to be skipped, so that those which are sent get `least_bytes` each."""
        step_s, allowance = self._cadence.tick(time_s), self._allowance
        self._raw_bytes += raw_bytes
        if self.bitrate:
            interval_s, self._second_bytes = self._cadence.shortest_interval_s, self.bitrate / 8 - _END_BYTES
            least_bytes = min(least_bytes, int(self._second_bytes - self.closing_bytes))
        else:
            step_s = interval_s = self._ratio_interval_s
            self._second_bytes = raw_bytes / self._ratio / interval_s
        self._now_s += step_s
        self._second_bytes = max(1.0, self._second_bytes - self.closing_bytes)
        if not allowance.draining_bps:
            self.held_frames += 1
            return None
        loss, parity, resending = self._repair(min(self._second_bytes, allowance.rate_bps / 8) / FULL_PACKET_BYTES)
        path_bytes = allowance.rate_bps / 8 * self._cadence.interval_s
        own_bytes, fair_bytes = self._second_bytes * interval_s, _PATH_MARGIN * least_bytes
        stride = max(
            1, math.ceil(least_bytes / own_bytes), math.ceil(min(fair_bytes, own_bytes) / max(1.0, path_bytes))
        )
        if resending:
            path_bytes = (1 - resending) * min(path_bytes, own_bytes)
        interval_s, path_bytes = stride * interval_s, min(stride * path_bytes, raw_bytes / _SMALLEST_RATIO)
        second_bytes = self._second_bytes * (1 if self.bitrate else max(1, interval_s))
        usual_bytes = min(second_bytes / frames_a_second(interval_s), path_bytes)
        share_bytes = min(second_bytes * self._ceiling.even_share(self._now_s, interval_s), path_bytes)
        draining_bytes = (1 - resending) * allowance.draining_bps / 8 * stride * self._cadence.interval_s
        share_bytes = min(share_bytes, max(fair_bytes, draining_bytes))
        is_early = stride > 1 and self._now_s - self._sent_s < interval_s * (1 - 0.5 / stride)
        if is_early or share_bytes < least_bytes / 2:
            self.skip()
            return None
        self._sent_s = self._now_s
        return FrameBudget(
            share_bytes=int(share_bytes + 1e-6),
            usual_bytes=int(usual_bytes + 1e-6),
            most_bytes=second_bytes * self._ceiling.room(self._now_s) if self.bitrate else math.inf,
            interval_s=stride * self._cadence.interval_s,
            refresh=allowance.wants_refresh,
            has_feedback=allowance.has_feedback,
            packet_extra_bytes=self._packet_extra_bytes,
            loss=loss,
            parity_share=parity,
        )

    def skip(self) -> None:
        if not self.skipped_frames:
            _log.warning("There are too few bits for a useful picture in every frame, so some frames are skipped.")
        self.skipped_frames += 1

    def cost_bytes(self, packets: Sequence[bytes]) -> int:
        return sum(map(len, packets)) + len(packets) * self._packet_extra_bytes

    def spend(self, packets: Sequence[bytes]) -> None:
        self.bytes += sum(map(len, packets)) + len(packets) * self._allowance.seal_bytes
        self._ceiling.spend(self._now_s, self.cost_bytes(packets) / self._second_bytes)

    def report(self) -> dict[str, object]:
        ratio = round(self._raw_bytes / self.bytes, 2) if self.bytes else None
        return {
            "bytes": self.bytes,
            "ratio": ratio,
            "skipped_frames": self.skipped_frames,
            "held_frames": self.held_frames,
        }

    def _repair(self, packets_per_s: float) -> tuple[float | None, float, float]:
        """The loss that parity must make good, its share of the frames, and the share kept free for resending."""
        path, loss = self._allowance, self._expected_loss
        if loss is not None:
            parity = parity_share(loss, 1, packets_per_s)
        elif path.has_feedback:
            parity = parity_share(path.loss, path.burst, packets_per_s, path.round_trip_s)
            loss = min(path.loss, parity)
        else:
            loss, parity = path.loss, BLIND_PARITY_SHARE
        resending = resending_share(path.loss, path.burst, packets_per_s, parity) if path.has_feedback else 0.0
        return None if self._expected_loss == 0 else loss, parity, resending

    @property
    def _packet_extra_bytes(self) -> int:
        """An uplink's rate must carry the network's own headers too."""
        return self._allowance.seal_bytes + (self._allowance.header_bytes if self.bitrate else 0)


class Cadence:
    """How far apart frames really come. A stated rate is often wrong, and serves only for the first."""

    def __init__(self, fps: float) -> None:
        self.interval_s = self.shortest_interval_s = 1 / fps
        """The second is the least that they may average over a second, given how they jitter."""
        self._intervals_s: deque[float] = deque(maxlen=_INTERVALS)
        self._last_s = math.inf

    def tick(self, time_s: float) -> float:
        """Return the time since the frame before, or the usual one where the times make no sense."""
        step_s, self._last_s = time_s - self._last_s, time_s
        if step_s < 1 / MAX_FPS / 2:
            return self.interval_s
        self._intervals_s.append(step_s)
        middle_s = statistics.median_low(self._intervals_s)
        regular_s = [each_s for each_s in self._intervals_s if each_s < _LONGEST_REGULAR * middle_s]
        self.interval_s = statistics.fmean(regular_s)
        jitter_s = max(0.0, max(regular_s) - min(regular_s) - 2e-6)
        self.shortest_interval_s = self.interval_s - min(jitter_s, self.interval_s / 2) / frames_a_second(middle_s)
        return step_s


def check_budget(ratio: float | None, bitrate: float | None) -> None:
    if ratio is not None and bitrate is not None:
        raise SemlinkError("Give a ratio or a bitrate, not both.")
    if ratio is not None and not (isinstance(ratio, Real) and _SMALLEST_RATIO <= ratio < math.inf):
        raise SemlinkError(f"The ratio must be a number from {_SMALLEST_RATIO:g} up; got {ratio!r}.")
    if bitrate is not None and not (isinstance(bitrate, Real) and LEAST_BITRATE <= bitrate < math.inf):
        raise SemlinkError(
            f"The bitrate must be bits a second, from {LEAST_BITRATE:.0f} up, such as 1M; got {bitrate!r}."
        )


def parse_bitrate(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*([kKmMgG]?)(?:bps|bit|bit/s|b/s)?\s*", text)
    if not found:
        raise SemlinkError(f"The bitrate must be bits a second, such as 2M, 1.5M or 800k; got {text!r}.")
    return float(found[1]) * _MULTIPLIERS[found[2].lower()]
