"""What to do with each frame: skip, size, refresh, bytes and parity. It is pure, and docs/planner.md gives the reasons.

The cost of a size is the error, in dB, that the picture will have after the horizon's bytes. A new size must draw the
whole picture again out of those bytes, and pays a fixed price on top.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..codec.plans import KEY_QPS, MARGIN, QPS, Curve, Option, Plan, Scene
from ..wire.outbound import BLIND_INTERVAL_S as HORIZON_S
from ..wire.outbound import Allowance
from ..wire.packets import FULL_PACKET_BYTES
from ..wire.repair.planning import BLIND_PARITY_SHARE, DELAY_S, parity_share, resending_share

SMALLEST_RATIO = 2.0
_RICH_RATIO = 52.0
"""Up to this many raw bytes for each one sent, frames are coded on their own."""
_DETAIL_WEIGHT = 1.3
"""What shrinking loses counts so many times, since key areas and print lose the most by it."""
_LOSS_DB = 0.5
"""What a refresh is meant to lose, and so the price of a new size. Key areas may cost the rest as much."""
_USELESS_QP = 46
"""Frames are skipped before the smallest size passes it."""
_DIP_ERROR = 25.5**2
"""20 dB. A dip in the path is short, so it costs up to two frames in three before it makes the picture worse."""
_SMALLEST_SIDE_PX = 300
"""Of a coded view's longer side. Below it, fewer frames serve better than smaller ones."""
_LONGEST_S = 0.6
"""Of the budget, the most that one frame takes."""


@dataclass(frozen=True)
class Path:
    """What the budget and the link allow at this frame."""

    link: Allowance
    second_bytes: float
    """The budget, which is for `frames` frames."""
    frames: int
    spent_bytes: Sequence[float]
    """By each earlier frame that shares a second with this one, from the oldest on."""
    room_bytes: float
    """What is left of that second. A ratio has no such limit."""
    fps: float
    is_uneven: bool
    """Whether more frames than usual may crowd into the second."""
    step_s: float
    """Since the frame before."""
    raw_bytes: float
    packet_extra_bytes: int
    expected_loss: float | None

    @property
    def frame_bytes(self) -> float:
        return max(1.0, min(self.second_bytes / self.frames, self.link.rate_bps / 8 / self.fps))

    @property
    def is_full(self) -> bool:
        """Whether the path carries clearly less than the budget."""
        return self.link.rate_bps / 8 < (1 - 2 * MARGIN) * self.second_bytes


@dataclass(frozen=True)
class History:
    is_broken: bool = True
    """Whether the receiver lacks a frame that the next would be predicted from."""
    unsent_frames: float = math.inf
    """Since the last that was sent."""
    unrefreshed_s: float = 0.0
    waited_s: float = 0.0
    """Since a refresh was first needed."""
    saving_frames: int = 0
    rich_s: float = math.inf
    """For how long the budget has been rich enough for independent coding."""

    @property
    def is_rich(self) -> bool:
        return self.rich_s >= HORIZON_S

    def before(self, path: Path, ratio: float) -> "History":
        """At the next frame, for which the budget is one byte for `ratio` raw ones."""
        is_needed = self.is_broken or path.link.wants_refresh or path.link.wants_refresh_soon
        # A budget that hovers at the limit must pass it by a little to end independent coding.
        is_rich = ratio <= _RICH_RATIO * (1.15 if self.rich_s == HORIZON_S else 1)
        return replace(
            self,
            unrefreshed_s=self.unrefreshed_s + path.step_s,
            waited_s=self.waited_s + path.step_s if is_needed else 0.0,
            rich_s=min(self.rich_s + path.step_s, HORIZON_S) if is_rich else 0.0,
        )

    def after(self, plan: Plan | None) -> "History":
        """None stands for a frame that was not sent."""
        if plan is None:
            return replace(self, unsent_frames=self.unsent_frames + 1)
        if plan.refresh:
            return History(is_broken=False, unsent_frames=0, rich_s=self.rich_s)
        return replace(self, unsent_frames=0, saving_frames=self.saving_frames + 1 if plan.is_saving else 0)


def plan(path: Path, scene: Scene, history: History) -> Plan | None:
    """None means that the frame is skipped."""
    loss, parity, resending = _repair(path)
    scene = replace(scene, options=_usable(scene, (1 - parity) * path.second_bytes))
    least_bytes = dip_bytes = float(scene.least_bytes)
    if options := scene.options:
        least_bytes = max(2 * least_bytes, _at(options[-1].change_bytes, _USELESS_QP)) / (1 - parity)
        fair_bytes = (float(np.interp(_DIP_ERROR, each.errors, each.change_bytes)) for each in options)
        dip_bytes += min(fair_bytes) / (1 - parity)
    shares = _shares(path, history, least_bytes, dip_bytes, 1 - resending, is_predicted=bool(scene.options))
    if shares is None:
        return None
    plain = Plan(
        int(shares.now_bytes + 1e-6),
        int(shares.usual_bytes + 1e-6),
        path.room_bytes + (bool(scene.options) and path.link.has_feedback) * _LONGEST_S * path.second_bytes,
        path.room_bytes,
        path.packet_extra_bytes,
        None if path.expected_loss == 0 else loss,
        parity,
        path.link.has_feedback,
        least_bps=8 * least_bytes * path.fps / (1 - resending) / (1 - MARGIN),
    )
    return _Outlook(path, scene, history, shares, plain).plan() if scene.options else plain


def _repair(path: Path) -> tuple[float, float, float]:
    """The loss that parity must make good, its share of the frames, and the share kept free for resending."""
    link, loss, packets_per_s = path.link, path.expected_loss, path.frame_bytes * path.fps / FULL_PACKET_BYTES
    if loss is not None:
        parity = parity_share(loss, 1, packets_per_s)
    elif link.has_feedback:
        parity = parity_share(link.loss, link.burst, packets_per_s, link.round_trip_s)
        loss = min(link.loss, parity)
    else:
        loss, parity = link.loss, BLIND_PARITY_SHARE
    return loss, parity, resending_share(link.loss, link.burst, packets_per_s, parity) if link.has_feedback else 0.0


def _usable(scene: Scene, second_bytes: float) -> Sequence[Option]:
    """Views become tiny only if a refresh of larger ones would take most of a second, and stay so until half that."""
    for count, (option, smaller) in enumerate(itertools.pairwise(scene.options), 1):
        most_bytes = _LONGEST_S * second_bytes / (2 if scene.present in scene.options[count:] else 1)
        fits = _at(option.refresh_bytes, _USELESS_QP) <= most_bytes
        if fits and max(smaller.size) < min(_SMALLEST_SIDE_PX, max(option.size)):
            return scene.options[:count]
    return scene.options


@dataclass(frozen=True)
class _Shares:
    """Of the frames that are sent, with their parity."""

    usual_bytes: float
    now_bytes: float
    """Of this one, given what those before it took."""
    per_s: float
    room_bytes: float
    """The most to plan for this one. A live link holds the ceiling itself, and can send a frame a little late."""


def _shares(
    path: Path, history: History, least_bytes: float, dip_bytes: float, unresent: float, *, is_predicted: bool
) -> _Shares | None:
    """Frames are skipped evenly, so that those which are sent get `least_bytes` each, or in a dip `dip_bytes`."""
    has_ceiling = path.room_bytes < math.inf
    most_bytes = min(path.second_bytes if has_ceiling else math.inf, path.raw_bytes / SMALLEST_RATIO)
    least_bytes = min(least_bytes, most_bytes / 2)
    dip_bytes = max(least_bytes, min(dip_bytes, 3 * least_bytes, unresent * path.second_bytes / path.frames))
    stride = max(1, math.ceil((dip_bytes if path.is_full else least_bytes) / (unresent * path.frame_bytes)))
    if not path.link.draining_bps or history.unsent_frames + 1 < stride:
        return None
    count, per_s = math.ceil(path.frames / stride), path.fps / stride
    # In frames. Where they are few, each still needs as much as at ten a second.
    spare = is_predicted * MARGIN * max(count, 10)
    # Resendings wait for room too, and come too late if frames have taken it.
    late_bytes = (is_predicted and path.link.has_feedback) * max(0.0, DELAY_S - (1 - unresent)) * path.second_bytes
    usual_bytes = min(stride * path.frame_bytes, most_bytes, path.second_bytes / count if has_ceiling else math.inf)
    room_bytes = max(path.second_bytes, usual_bytes) - sum(path.spent_bytes)
    usual_bytes *= unresent * count / (count + spare)
    # The most that this frame and each that follows can take alike, as earlier ones leave the second.
    rooms_bytes = list(itertools.accumulate(path.spent_bytes, initial=room_bytes))[::stride][:count]
    even_bytes, late_even_bytes = (
        unresent * min((each + more) / (frames + spare + path.is_uneven) for frames, each in enumerate(rooms_bytes, 1))
        for more in (0, late_bytes)
    )
    # What was sent late is paid back with half of each frame.
    even_bytes = max(even_bytes, min(late_even_bytes, usual_bytes / 2))
    draining_bytes = max(dip_bytes, unresent * path.link.draining_bps / 8 / per_s)
    # What earlier frames left unspent is not lost, unless the path or its losses set the limit.
    is_free = is_predicted and unresent == 1 and not path.is_full
    room_bytes = unresent * (path.room_bytes + late_bytes)
    now_bytes = min(usual_bytes * (1 + 2 * MARGIN * is_free), even_bytes, draining_bytes, room_bytes)
    return _Shares(usual_bytes, now_bytes, per_s, room_bytes) if now_bytes >= least_bytes / 2 else None


class _Outlook:
    """A predicted stream's choices at one frame. Its bytes leave parity out."""

    def __init__(self, path: Path, scene: Scene, history: History, shares: _Shares, plain: Plan) -> None:
        self._path, self._scene, self._history, self._shares, self._plain = path, scene, history, shares, plain
        self._data_share, link = 1 - plain.parity_share, path.link
        self._frame_bytes = self._data_share * shares.usual_bytes
        self._present = scene.present if scene.present in scene.options else None
        self._is_broken = history.is_broken or self._present is None
        # Each need for a refresh has its deadline, and the first one counts.
        self._wait_s = min(
            DELAY_S - history.waited_s if self._is_broken or link.wants_refresh else math.inf,
            HORIZON_S - history.waited_s if link.wants_refresh_soon else math.inf,
            math.inf if link.has_feedback else self._blind_interval_s() - history.unrefreshed_s,
        )
        longest_bytes = DELAY_S * link.rate_bps / 8 if path.is_full else _LONGEST_S * path.second_bytes
        self._longest_bytes = max(self._data_share * longest_bytes, 1.5 * self._frame_bytes)
        self._usual_error = max(
            _at(scene.present.errors, scene.held_qp) if scene.present else 0.0,
            min(map(self._error, [self._present] if self._present else scene.options)),
        )

    def plan(self) -> Plan | None:
        path, shares, present, data_share = self._path, self._shares, self._present, self._data_share
        best = min(reversed(self._scene.options), key=self._cost_db)
        error = self._error(best)
        plain = replace(self._plain, error=error, gain_db=10 * math.log10(error / self._error(best, 2)))
        least_bytes = min(_at(best.refresh_bytes, _USELESS_QP + 3), _LONGEST_S * data_share * path.second_bytes)
        steady_bytes = max(least_bytes, min(self._steady_bytes(best), self._affordable_bytes(best)))
        wanted_bytes = max(steady_bytes, 1.5 * data_share * min(shares.now_bytes, shares.usual_bytes))

        is_switch, saved_s = best is not present, self._history.saving_frames / shares.per_s
        is_wanted = is_switch or self._is_broken or path.link.wants_refresh or path.link.wants_refresh_soon
        # A scene that is changing its pace would go through every size on the way, so a narrow win must last.
        win_db = self._cost_db(present) - self._cost_db(best) if present else math.inf
        is_sure = not is_switch or self._is_broken or saved_s >= DELAY_S or win_db > 6 * _LOSS_DB
        # A size that cannot keep up with the scene cannot save up either.
        is_behind = is_switch and present is not None and present.change_bytes[-1] > self._frame_bytes
        is_due = self._wait_s < 0.5 / shares.per_s or is_behind or (is_wanted and saved_s >= HORIZON_S)
        room_bytes = data_share * shares.room_bytes
        if is_due or (is_wanted and is_sure and room_bytes >= steady_bytes):
            if data_share * plain.most_bytes < least_bytes:
                return None
            # Bytes go further in a refresh than in sharpening it afterwards.
            size_bytes = min(max(wanted_bytes, self._affordable_bytes(best)), max(room_bytes, least_bytes))
            key_qps = self._key_qps(best, _qp_for(best.refresh_bytes, size_bytes))
            return replace(plain, option=best, refresh=True, share_bytes=int(size_bytes / data_share), key_qps=key_qps)
        if self._is_broken or present is None:
            return None

        plain = replace(plain, option=present, key_qps=self._key_qps(present, self._scene.held_qp))
        if not is_wanted and self._wait_s > 1:
            return plain
        # The frames of one second save up. If the refresh is wanted sooner, they also stop making the picture finer.
        saved_bytes = max(0.0, wanted_bytes - self._frame_bytes) / data_share / max(1.0, shares.per_s)
        share_bytes = int(min(shares.now_bytes, shares.usual_bytes - saved_bytes))
        finest_qp = round(self._scene.held_qp) if is_wanted else plain.finest_qp
        return replace(plain, share_bytes=share_bytes, is_saving=is_wanted, finest_qp=finest_qp)

    def _blind_interval_s(self) -> float:
        """Where nobody says what is lost, damage lasts until a refresh. They come as often as the margin pays for."""
        if self._present is None or self._path.expected_loss is not None:
            return HORIZON_S
        frames = _at(self._present.refresh_bytes / self._present.change_bytes, self._scene.held_qp)
        return min(HORIZON_S, (max(frames, 1.5) - 1) / MARGIN / self._shares.per_s)

    def _cost_db(self, option: Option) -> float:
        if self._is_broken or not self._path.link.has_feedback:
            is_possible = _at(option.refresh_bytes, _USELESS_QP) <= self._longest_bytes
        else:
            is_possible = option is self._present or self._steady_bytes(option) <= self._affordable_bytes(option)
        error = self._error(option) + (_DETAIL_WEIGHT * self._scene.weight - 1) * option.shrinking_error
        return 10 * math.log10(error) + (option is not self._present) * _LOSS_DB if is_possible else math.inf

    def _error(self, option: Option, times: float = 1) -> float:
        """At the horizon, with so many `times` the bytes. Between regular refreshes, halfway stands for all."""
        frames = max(1.0, self._shares.per_s * HORIZON_S / (1 if self._path.link.has_feedback else 2))
        is_kept = option is self._present and self._wait_s > HORIZON_S
        drawn_bytes = _at(option.refresh_bytes, self._scene.held_qp) if is_kept else 0.0
        needs = option.change_bytes + np.maximum(0, option.refresh_bytes - drawn_bytes) / frames
        frame_bytes = times * self._frame_bytes
        # No quantiser is coarser than the last, so a size that needs more loses frames instead.
        return _at(option.errors, _qp_for(needs, frame_bytes)) * max(1.0, float(needs[-1]) / frame_bytes) ** 2

    def _steady_bytes(self, option: Option) -> float:
        """Of a refresh that looks like the frame before."""
        return float(np.interp(self._usual_error * 10 ** (_LOSS_DB / 10), option.errors, option.refresh_bytes))

    def _affordable_bytes(self, option: Option) -> float:
        """Of a refresh. With more, the frames that share its seconds would be coarser than it is."""
        second_bytes = option.refresh_bytes + max(0.0, self._shares.per_s - 1) * option.change_bytes
        qp = _qp_for(second_bytes, self._shares.per_s * self._frame_bytes)
        return min(self._longest_bytes, _at(option.refresh_bytes, qp))

    def _key_qps(self, option: Option, qp: float) -> int:
        """The most by which key areas can be finer, at the same bytes, before the whole frame loses too much."""
        plain_bytes, most_error = _at(option.refresh_bytes, qp), _at(option.errors, qp) * 10 ** (_LOSS_DB / 10)
        for key_qps in range(KEY_QPS, 1, -1):
            finer = np.maximum(0, np.arange(len(QPS)) - key_qps)
            sizes, errors = (
                each + self._scene.key_share * (each[finer] - each) for each in (option.refresh_bytes, option.errors)
            )
            if _at(errors, _qp_for(sizes, plain_bytes)) <= most_error:
                return key_qps
        return 1


def _at(curve: Curve, qp: float) -> float:
    return float(np.interp(qp, QPS, curve))


def _qp_for(sizes_bytes: Curve, size_bytes: float) -> float:
    return float(np.interp(-size_bytes, -sizes_bytes, QPS))
