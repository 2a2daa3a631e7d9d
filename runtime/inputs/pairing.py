"""Pairing two cameras' frames by their times."""

import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ..values.frames import DEFAULT_FPS, Image
from .video import first_picture_s, timed_pictures, video_duration_s, video_rate_and_length

Frame = TypeVar("Frame")
MOST_SKEW_FRAMES = 0.6
"""Cameras that run free are up to half a frame apart, and jitter."""
_NOTABLE_SKEW_S = 0.010
_MOST_LEFT_OVER = 0.25
"""If one video outlasts the other by more than this share of their pairs, the other is cut off, or no partner."""
_RECENT_PAIRS, _PAIRS_TO_JUDGE = 10_000, 10
_log = logging.getLogger(__name__)


class Tally:
    """What became of a source's frames."""

    def __init__(self) -> None:
        self.reconnections = 0
        self.restart()

    def restart(self) -> None:
        self.dropped = self.unpaired = 0
        self._skews_s: deque[float] = deque(maxlen=_RECENT_PAIRS)

    def paired(self, skew_s: float) -> None:
        self._skews_s.append(abs(skew_s))
        if len(self._skews_s) == _PAIRS_TO_JUDGE and (usual_s := np.median(self._skews_s)) > _NOTABLE_SKEW_S:
            _log.warning(
                "The two views are taken about %.0f ms apart, so whatever moves gets the wrong depth. "
                "Trigger the cameras together, or raise their frame rate.",
                1e3 * usual_s,
            )

    def report(self) -> dict[str, object]:
        skews_ms = 1e3 * np.array(self._skews_s.copy())
        skew = None
        if len(skews_ms):
            skew = {"p50": round(float(np.median(skews_ms)), 2), "max": round(float(skews_ms.max()), 2)}
        return {
            "dropped": self.dropped,
            "unpaired": self.unpaired,
            "reconnections": self.reconnections,
            "skew_ms": skew,
        }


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


def paired_videos(paths: Sequence[Path], tally: Tally) -> Iterator[tuple[list[Image], float]]:
    """Pair on the files' own clock where they overlap on it, and otherwise from the first frame of each."""
    tally.restart()
    interval_s = 1 / max(video_rate_and_length(path)[0] or DEFAULT_FPS for path in paths)
    delay_s = first_picture_s(paths[1]) - first_picture_s(paths[0])
    if abs(delay_s) >= (video_duration_s(paths[delay_s < 0]) or 0):
        delay_s = 0.0
    left = ((image, start_s) for image, start_s, _ in timed_pictures(paths[0]))
    right = ((image, start_s + delay_s) for image, start_s, _ in timed_pictures(paths[1]))
    pairs, counts, since_last_pair = 0, [0, 0], [0, 0]
    for frames in by_time(left, right, interval_s):
        for side, frame in enumerate(frames):
            counts[side] += frame is not None
            since_last_pair[side] += frame is not None
        if frames[0] and frames[1]:
            pairs, since_last_pair = pairs + 1, [0, 0]
            tally.paired(frames[1][1] - frames[0][1])
            yield [frames[0][0], frames[1][0]], frames[0][1]
            continue
        if not tally.unpaired:
            side = frames[0] is None
            _log.warning(
                "Frame %d of %s has no other view of its time. Such frames are left out.", counts[side] - 1, paths[side]
            )
        tally.unpaired += 1
    if counts[0] != counts[1] and max(since_last_pair) > max(1, _MOST_LEFT_OVER * pairs):
        short = since_last_pair[1] < since_last_pair[0]
        raise SemlinkError(
            f"{paths[short]} ends after {counted(counts[short], 'frame')}, before the other view. "
            "Cut both to one length."
        )
