"""A recording's rate, and pairs of two cameras' frames, by their times."""

import itertools
import logging
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ..values.frames import DEFAULT_FPS, MAX_FPS, MIN_FPS

Frame = TypeVar("Frame")
MOST_SKEW_FRAMES = 0.6
"""Cameras that run free are up to half a frame apart, and jitter."""
_NOTABLE_SKEW_S = 0.010
_MOST_LEFT_OVER = 0.25
"""If one video outlasts the other by more than this share of their pairs, the other is cut off, or no partner."""
_RECENT_PAIRS, _PAIRS_TO_JUDGE = 10_000, 10
RATE_FRAMES = 31
"""How many of a recording's first frames give its rate."""
_SHORTEST_PAUSE_S, _PAUSE_STEPS, _RATE_TOLERANCE = 1.0, 5, 0.01
_log = logging.getLogger(__name__)


class Tally:
    """What became of a source's frames."""

    def __init__(self, *, runs_free: bool = False) -> None:
        """Cameras that run free have another skew at each start, so theirs is always told."""
        self.reconnections, self._notable_s = 0, -1.0 if runs_free else _NOTABLE_SKEW_S
        self.restart()

    def restart(self) -> None:
        self.dropped = self.unpaired = 0
        self._skews_s: deque[float] = deque(maxlen=_RECENT_PAIRS)

    def paired(self, skew_s: float) -> None:
        self._skews_s.append(abs(skew_s))
        if len(self._skews_s) == _PAIRS_TO_JUDGE and (usual_s := np.median(self._skews_s)) > self._notable_s:
            _log.warning(
                "The two views are taken about %.0f ms apart. Whatever crosses at 1 m/s gets a depth that is %.0f%% "
                "wrong with a baseline of 10 cm. Trigger the cameras together, or raise their frame rate.",
                1e3 * usual_s,
                100 * usual_s / 0.1,
            )

    def report(self) -> dict[str, object]:
        skews_ms = 1e3 * np.array(self._skews_s.copy())
        counts = {"dropped": self.dropped, "unpaired": self.unpaired, "reconnections": self.reconnections}
        if not len(skews_ms):
            return {**counts, "skew_ms": None}
        p50_ms, max_ms = np.percentile(skews_ms, [50, 100]).round(2).tolist()
        return {**counts, "skew_ms": {"p50": p50_ms, "max": max_ms}}


def real_fps(times_s: list[float], stated_fps: float = DEFAULT_FPS) -> float:
    """The mean rate outside pauses. A stated one that agrees is more exact, since times are often in milliseconds."""
    fps = stated_fps
    if steps_s := [later - earlier for earlier, later in itertools.pairwise(times_s) if later > earlier]:
        pause_s = max(_SHORTEST_PAUSE_S, _PAUSE_STEPS * statistics.median_low(steps_s))
        real_fps = 1 / statistics.mean(step_s for step_s in steps_s if step_s <= pause_s)
        fps = stated_fps if abs(real_fps / stated_fps - 1) <= _RATE_TOLERANCE else round(real_fps, 3)
    return min(max(fps, MIN_FPS), MAX_FPS)


def by_time(
    left: Iterable[tuple[Frame, float]], right: Iterable[tuple[Frame, float]], interval_s: float
) -> Iterator[list[tuple[Frame, float] | None]]:
    """Yield every frame once, in order, with its partner or with None. `interval_s` is the faster camera's."""
    views = iter(left), iter(right)
    heads = [deque(itertools.islice(view, 2)) for view in views]
    while any(heads):
        early = min((side for side in (0, 1) if heads[side]), key=lambda side: heads[side][0][1])
        taken = {early}
        if other := heads[1 - early]:
            gap_s, *next_gap_s = (abs(other[0][1] - time_s) for _, time_s in heads[early])
            # The next frame must be much nearer to win, or cameras half a frame apart would lose frames to jitter.
            if gap_s <= MOST_SKEW_FRAMES * interval_s and not (next_gap_s and next_gap_s[0] < gap_s / 2):
                taken = {0, 1}
        yield [heads[side].popleft() if side in taken else None for side in (0, 1)]
        for side in taken:
            heads[side].extend(itertools.islice(views[side], 1))


def partners(
    left: Iterable[tuple[Frame, float]],
    right: Iterable[tuple[Frame, float]],
    interval_s: float,
    names: Sequence[str],
    tally: Tally,
) -> Iterator[tuple[int, list[Frame], float]]:
    """Yield two recorded views' pairs, with the left one's number and time. One that ends far too early raises."""
    tally.restart()
    pairs, counts, since_last_pair = 0, [0, 0], [0, 0]
    for frames in by_time(left, right, interval_s):
        for side, frame in enumerate(frames):
            counts[side] += frame is not None
            since_last_pair[side] += frame is not None
        if frames[0] and frames[1]:
            pairs, since_last_pair = pairs + 1, [0, 0]
            tally.paired(frames[1][1] - frames[0][1])
            yield counts[0] - 1, [frames[0][0], frames[1][0]], frames[0][1]
            continue
        if not tally.unpaired:
            lone = f"Frame {counts[frames[0] is None] - 1} of {names[frames[0] is None]}"
            _log.warning("%s has no other view of its time. Such frames are left out.", lone)
        tally.unpaired += 1
    if counts[0] != counts[1] and max(since_last_pair) > max(1, _MOST_LEFT_OVER * pairs):
        short = since_last_pair[1] < since_last_pair[0]
        raise SemlinkError(
            f"{names[short]} ends after {counted(counts[short], 'frame')}, before the other view. "
            "Cut both to one length."
        )
