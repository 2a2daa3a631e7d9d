"""How several cameras share one bitrate. It owns no clock: the caller gives the time.

Twice the bytes take a share of a camera's squared error away. So the weighted sum of all errors is least where each
camera's bits go as its weight, times its error, times that gain. A still scene has little error and less to gain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..values.frames import StereoBoxes

_EVEN_PART = 0.25
"""Of the bitrate, what is shared out by weight alone, so that no camera is starved."""
_SETTLING_S = 1.0
"""A ceiling spans a second, so a share that moved faster could not be followed."""
_SILENT_S, _SILENT_FRAMES = 0.5, 3
"""After both, a camera is taken to have failed, and the others get its bits."""
_SEEING_GAIN = 3.0
"""What a camera counts for besides, if key areas fill its view. It goes as their side, so that small ones matter."""


@dataclass
class _Camera:
    live_until_s: float
    seen_s: float
    log_need: float | None = None


class Shares:
    def __init__(self) -> None:
        self._cameras: dict[str, _Camera] = {}
        self._start_s: float | None = None

    def note_frame(self, name: str, now_s: float, interval_s: float, need: float | None) -> None:
        """Take what a camera's latest frames would gain by more bits, if that is known."""
        camera = self._cameras.setdefault(name, _Camera(now_s, now_s))
        if need is not None:
            log_need, kept = math.log(max(need, 1e-3)), math.exp(-max(0, now_s - camera.seen_s) / _SETTLING_S)
            camera.log_need = log_need if camera.log_need is None else kept * camera.log_need + (1 - kept) * log_need
        camera.seen_s, camera.live_until_s = now_s, now_s + max(_SILENT_S, _SILENT_FRAMES * interval_s)

    def at(self, now_s: float, weights: Mapping[str, float]) -> dict[str, float]:
        """Of the cameras with those weights, each live one's share. At first all are taken to be live."""
        self._start_s = now_s if self._start_s is None else self._start_s
        unseen = _Camera(self._start_s + _SILENT_S, now_s)
        live = {name: each for name in weights if (each := self._cameras.get(name, unseen)).live_until_s >= now_s}
        known = [each.log_need for each in live.values() if each.log_need is not None]
        usual = sum(known) / len(known) if known else 0.0
        needs = {n: weights[n] * math.exp(usual if c.log_need is None else c.log_need) for n, c in live.items()}
        all_weights, all_needs = sum(weights[name] for name in live), sum(needs.values())
        return {n: _EVEN_PART * weights[n] / all_weights + (1 - _EVEN_PART) * needs[n] / all_needs for n in live}


def interest(boxes: StereoBoxes, width: int, height: int) -> float:
    """1 for a view with no key area."""
    area = sum(box.weight * (box.x1 - box.x0) * (box.y1 - box.y0) for box in boxes[0])
    return 1 + _SEEING_GAIN * math.sqrt(min(1.0, area / width / height))
