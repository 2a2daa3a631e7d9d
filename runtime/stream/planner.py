"""What to do with each frame: skip, size, refresh, bytes and parity. It is pure, and docs/planner.md gives the reasons.

The cost of a size is the error, in dB, that the picture will have after the horizon's bytes. A new size must draw the
whole picture again out of those bytes, and pays a fixed price on top.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..codec.plans import KEY_QPS, QPS, Curve, Option, Plan, Scene
from ..wire.outbound import Allowance
from ..wire.packets import FULL_PACKET_BYTES
from ..wire.repair.planning import BLIND_PARITY_SHARE, parity_share, resending_share

SMALLEST_RATIO = 2.0
_RICH_RATIO = 52.0
"""Up to this many raw bytes for each one sent, frames are coded on their own."""
_HORIZON_S = 1.8
"""How far a cost looks ahead. Where nobody can ask for a refresh, one comes this often: in time to arrive in 2 s."""
_DETAIL_WEIGHT = 1.2
"""What shrinking loses counts so many times, since key areas and print lose the most by it."""
_SWITCH_DB = 0.25
"""The price of a new size. It covers the forecast's noise."""
_DROP_DB = 0.5
"""How far a refresh is meant to fall below the frame before."""
_KEY_DB = 0.5
"""The most that key areas of weight 1 are meant to cost the whole frame."""
_USELESS_QP = 46
_SMALLEST_SIDE_PX = 300
"""Of a coded view's longer side. Below it, fewer frames serve better than smaller ones."""
_LONGEST_REFRESH_S = 0.6
"""Of the budget."""
_DELAY_S = 0.2
"""How long a refresh may occupy a path that is known to be full, or be saved for when the receiver is waiting."""
_SPARE_S = 0.06
"""The one margin: a predicted frame's size cannot be foretold exactly, so this much of each second is left free."""


@dataclass(frozen=True)
class Path:
    """What the budget and the link allow at this frame."""

    allowance: Allowance
    second_bytes: float
    """The budget, which is for `frames` frames."""
    frames: int
    spent_bytes: Sequence[float]
    """By each earlier frame that shares a second with this one, from the oldest on."""
    room_bytes: float = math.inf
    """What is left of the second. A ratio has no such limit."""
    fps: float = 10.0
    is_uneven: bool = False
    """Whether more frames may crowd into this second."""
    step_s: float = 0.1
    """Since the frame before."""
    raw_bytes: float = math.inf
    packet_extra_bytes: int = 0
    expected_loss: float | None = None
    video_share: float = 1.0
    """The rest is left to the link's own messages."""

    @property
    def frame_bytes(self) -> float:
        return min(self.second_bytes / self.frames, self.allowance.rate_bps / 8 / self.fps)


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

    def before(self, path: Path, ratio: float) -> "History":
        """At the next frame, for which the budget is one byte for `ratio` raw ones."""
        step_s, link = path.step_s, path.allowance
        is_needed = self.is_broken or link.wants_refresh or link.wants_refresh_soon
        # A budget that hovers at the limit must pass it by a little to end independent coding.
        is_rich = ratio <= _RICH_RATIO * (1.15 if _HORIZON_S <= self.rich_s < math.inf else 1)
        return replace(
            self,
            unrefreshed_s=self.unrefreshed_s + step_s,
            waited_s=self.waited_s + step_s if is_needed else 0.0,
            rich_s=min(self.rich_s + step_s, _HORIZON_S) if is_rich else 0.0,
        )

    def after(self, plan: Plan | None) -> "History":
        """None stands for a frame that was not sent."""
        if plan is None:
            return replace(self, unsent_frames=self.unsent_frames + 1)
        if plan.refresh:
            return History(is_broken=False, unsent_frames=0, rich_s=self.rich_s)
        return replace(self, unsent_frames=0, saving_frames=self.saving_frames + 1 if plan.is_saving else 0)

    @property
    def is_rich(self) -> bool:
        return self.rich_s >= _HORIZON_S


@dataclass(frozen=True)
class _Shares:
    """Of the frames that are sent, with their parity."""

    usual_bytes: float
    """Of each."""
    now_bytes: float
    """Of this one, given what those before it took."""
    per_s: float
    late_bytes: float
    """By which a frame may pass its room, and be sent late."""


def plan(path: Path, scene: Scene, history: History) -> Plan | None:
    """None means that the frame is skipped."""
    loss, parity, resending = _repair(path)
    options, least_bytes = _usable(scene, (1 - parity) * path.second_bytes), float(scene.least_bytes)
    if options:
        least_bytes += _at(options[-1].change_bytes, _USELESS_QP) / (1 - parity)
    # A live link holds the ceiling itself. It can send a frame late, which is better than breaking the chain.
    late_bytes = _DELAY_S * path.second_bytes if options and path.allowance.has_feedback else 0.0
    shares = _shares(path, least_bytes, resending, history.unsent_frames, _SPARE_S if options else 0.0, late_bytes)
    if shares is None:
        return None
    plain = Plan(
        int(shares.now_bytes + 1e-6),
        int(shares.usual_bytes + 1e-6),
        path.room_bytes + late_bytes * _LONGEST_REFRESH_S / _DELAY_S,
        path.room_bytes,
        path.packet_extra_bytes,
        None if path.expected_loss == 0 else loss,
        parity,
        path.allowance.has_feedback,
        least_bps=8 * least_bytes * path.fps / (1 - resending),
    )
    return _predicted(path, replace(scene, options=options), history, shares, plain) if options else plain


def _repair(path: Path) -> tuple[float, float, float]:
    """The loss that parity must make good, its share of the frames, and the share kept free for resending."""
    link, loss = path.allowance, path.expected_loss
    packets_per_s = max(1.0, path.frame_bytes * path.fps) / FULL_PACKET_BYTES
    if loss is not None:
        parity = parity_share(loss, 1, packets_per_s)
    elif link.has_feedback:
        parity = parity_share(link.loss, link.burst, packets_per_s, link.round_trip_s)
        loss = min(link.loss, parity)
    else:
        loss, parity = link.loss, BLIND_PARITY_SHARE
    return loss, parity, resending_share(link.loss, link.burst, packets_per_s, parity) if link.has_feedback else 0.0


def _usable(scene: Scene, second_bytes: float) -> Sequence[Option]:
    """Views become tiny only if a refresh of larger ones would take most of a second."""
    for count, (option, smaller) in enumerate(itertools.pairwise(scene.options), 1):
        fits = _at(option.refresh_bytes, _USELESS_QP) <= _LONGEST_REFRESH_S * second_bytes
        if fits and max(smaller.size) < min(_SMALLEST_SIDE_PX, max(option.size)):
            return scene.options[:count]
    return scene.options


def _shares(
    path: Path, least_bytes: float, resending: float, unsent_frames: float, spare_s: float, late_bytes: float
) -> _Shares | None:
    """Frames are skipped evenly, so that those which are sent get `least_bytes` each."""
    link, has_ceiling, kept = path.allowance, path.room_bytes < math.inf, (1 - resending) * path.video_share
    if not link.draining_bps:
        return None
    most_usual_bytes = min(path.second_bytes if has_ceiling else math.inf, path.raw_bytes / SMALLEST_RATIO)
    least_bytes = min(least_bytes, most_usual_bytes / 2)
    stride = max(1, math.ceil(least_bytes / max(1.0, kept * path.frame_bytes)))
    if unsent_frames + 1 < stride:
        return None
    count, per_s = math.ceil(path.frames / stride), path.fps / stride
    spare = spare_s * max(count, 10)
    usual_bytes = min(stride * path.frame_bytes, most_usual_bytes)
    if has_ceiling:
        usual_bytes = min(usual_bytes, path.second_bytes / count)
    usual_bytes *= kept * count / (count + spare)
    # The most that this frame and each that follows can take alike, as earlier ones leave the second.
    room_bytes = max(path.second_bytes, usual_bytes) - sum(path.spent_bytes)
    rooms_bytes = list(itertools.accumulate(path.spent_bytes, initial=room_bytes))[::stride]
    even_bytes, late_even_bytes = (
        min((each + more) / (later + 1 + spare + path.is_uneven) for later, each in enumerate(rooms_bytes[:count]))
        for more in (0, late_bytes)
    )
    even_bytes = max(even_bytes, min(late_even_bytes, usual_bytes / 2))
    draining_bytes = max(least_bytes, (1 - resending) * link.draining_bps / 8 / per_s)
    now_bytes = min(usual_bytes, even_bytes, draining_bytes, path.room_bytes + late_bytes)
    return _Shares(usual_bytes, now_bytes, per_s, late_bytes) if now_bytes >= least_bytes / 2 else None


def _predicted(path: Path, scene: Scene, history: History, shares: _Shares, plain: Plan) -> Plan | None:
    link, data_share, present = path.allowance, 1 - plain.parity_share, scene.present
    if not any(option is present for option in scene.options):
        present = None
    is_broken = history.is_broken or scene.present is None
    wait_s = _wait_s(path, history, is_broken=is_broken or present is None)
    is_due = wait_s < 0.5 / shares.per_s
    is_full = link.rate_bps / 8 < (1 - 2 * _SPARE_S) * path.second_bytes
    longest_bytes = _DELAY_S * link.rate_bps / 8 if is_full else _LONGEST_REFRESH_S * path.second_bytes
    longest_bytes = data_share * max(longest_bytes, 1.5 * shares.usual_bytes)
    held_error = _at(scene.present.errors, scene.held_qp) if scene.present else 0.0

    def error_after(option: Option, frame_bytes: float) -> float:
        # Between regular refreshes, the picture halfway to the next stands for them all.
        frames = max(1.0, shares.per_s * _HORIZON_S / (1 if link.has_feedback else 2))
        drawn_bytes = _at(option.refresh_bytes, scene.held_qp) if option is present and wait_s > _HORIZON_S else 0.0
        needs = option.change_bytes + np.maximum(0, option.refresh_bytes - drawn_bytes) / frames
        # No quantiser is coarser than the last, so an option that needs more loses frames instead.
        return _at(option.errors, _qp_for(needs, frame_bytes)) * max(1.0, needs[-1] / frame_bytes) ** 2

    frame_bytes = data_share * shares.usual_bytes
    errors = [error_after(option, frame_bytes) for option in scene.options]
    usual_error = max(held_error, error_after(present, frame_bytes) if present else min(errors))
    refresh_error = usual_error * 10 ** (_DROP_DB / 10)

    def refresh_bytes(option: Option) -> float:
        """What keeps the picture steady."""
        return float(np.interp(refresh_error, option.errors, option.refresh_bytes))

    def affordable_bytes(option: Option) -> float:
        """With more, the frames that share its seconds would be coarser than it is."""
        second_bytes = option.refresh_bytes + max(0.0, shares.per_s - 1) * option.change_bytes
        return min(longest_bytes, _at(option.refresh_bytes, _qp_for(second_bytes, shares.per_s * frame_bytes)))

    def cost_db(option: Option, error: float) -> float:
        is_forced = is_broken or present is None or not link.has_feedback
        if is_forced and _at(option.refresh_bytes, _USELESS_QP) > longest_bytes:
            return math.inf
        if not (is_forced or option is present or refresh_bytes(option) <= affordable_bytes(option)):
            return math.inf
        error += (_DETAIL_WEIGHT * scene.weight - 1) * option.shrinking_error
        return 10 * math.log10(error) + (0 if option is present else _SWITCH_DB)

    costs_db = list(map(cost_db, scene.options, errors))
    index = int(np.argmin(costs_db)) if min(costs_db) < math.inf else -1
    best, error = scene.options[index], errors[index]
    plain = replace(plain, error=error, gain_db=10 * math.log10(error / error_after(best, 2 * frame_bytes)))

    least_bytes = min(_at(best.refresh_bytes, QPS[-1] - 2), _LONGEST_REFRESH_S * data_share * path.second_bytes)
    steady_bytes = max(least_bytes, min(refresh_bytes(best), affordable_bytes(best)))
    wanted_bytes = max(steady_bytes, 1.5 * data_share * shares.now_bytes)
    room_bytes = data_share * path.room_bytes
    is_wanted = best is not present or is_broken or link.wants_refresh or link.wants_refresh_soon
    is_saved = room_bytes >= steady_bytes
    # A size that cannot keep up with the scene cannot save up either.
    is_due |= present is not None and best is not present and present.change_bytes[-1] > frame_bytes
    # A scene that is changing its pace would go through every size on the way.
    is_sure = best is present or is_broken or history.saving_frames >= _DELAY_S * shares.per_s
    if (is_wanted and is_saved and is_sure) or (is_due and data_share * plain.most_bytes >= least_bytes):
        share_bytes = min(wanted_bytes, max(room_bytes + data_share * shares.late_bytes, least_bytes))
        key_qps = _key_qps(best, _qp_for(best.refresh_bytes, share_bytes), scene.key_share)
        return replace(plain, option=best, refresh=True, share_bytes=int(share_bytes / data_share), key_qps=key_qps)
    if is_broken or present is None:
        return None
    key_qps = _key_qps(present, scene.held_qp, scene.key_share)
    plain = replace(plain, option=present, key_qps=key_qps)
    if not is_wanted and wait_s > 1:
        return plain
    # The frames of one second save up. If the refresh is wanted sooner, they also stop making the picture finer.
    saved_bytes = (wanted_bytes / data_share - shares.usual_bytes) / max(1.0, shares.per_s)
    share_bytes = int(min(shares.now_bytes, shares.usual_bytes - max(0.0, saved_bytes)))
    finest_qp = round(scene.held_qp) if is_wanted else plain.finest_qp
    return replace(plain, share_bytes=share_bytes, is_saving=is_wanted, finest_qp=finest_qp)


def _wait_s(path: Path, history: History, *, is_broken: bool) -> float:
    """How long the next refresh can be put off. Each need has its deadline, and the first one counts."""
    link = path.allowance
    return min(
        _DELAY_S - history.waited_s if is_broken or link.wants_refresh else math.inf,
        _HORIZON_S - history.waited_s if link.wants_refresh_soon else math.inf,
        math.inf if link.has_feedback else _HORIZON_S - history.unrefreshed_s,
    )


def _key_qps(option: Option, qp: float, key_share: float) -> int:
    """The most by which key areas can be finer, at the same bytes, before the whole frame loses too much."""
    plain_bytes, most_error = _at(option.refresh_bytes, qp), _at(option.errors, qp) * 10 ** (_KEY_DB / 10)
    for key_qps in range(KEY_QPS, 1, -1):
        finer = np.maximum(0, np.arange(len(QPS)) - key_qps)
        sizes, errors = (each + key_share * (each[finer] - each) for each in (option.refresh_bytes, option.errors))
        if _at(errors, _qp_for(sizes, plain_bytes)) <= most_error:
            return key_qps
    return 1


def _at(curve: Curve, qp: float) -> float:
    return float(np.interp(qp, QPS, curve))


def _qp_for(sizes_bytes: Curve, size_bytes: float) -> float:
    return float(np.interp(-size_bytes, -sizes_bytes, QPS))
