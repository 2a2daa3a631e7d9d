"""How several cameras share one bitrate. It owns no clock: the caller gives the time.

Twice the bytes take a share of a camera's squared error away. So the weighted sum of all errors is least where each
camera's bits go as its weight, times its error, times that gain. A still scene has little error and less to gain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..values.frames import StereoBoxes

_EVEN_PART = 0.25
"""Of its share by weight alone, what no camera falls below."""
_SETTLING_S = 1.0
"""A ceiling spans a second, so a share that moved faster could not be followed."""
_SILENT_S, _SILENT_FRAMES = 0.5, 3
"""After both, a camera is taken to have failed, and the others get its bits."""
_SEEING_GAIN = 3.0
"""What a camera counts for besides, if key areas fill its view. It goes as their side, so that small ones matter."""


@dataclass(frozen=True)
class Need:
    worth: float | None = None
    """Of more bits to a camera's latest frames, if that is known."""
    least_bps: float = 0.0
    """With less, it skips frames."""


@dataclass
class _Camera:
    live_until_s: float
    seen_s: float
    log_worth: float | None = None
    least_bps: float = 0.0


class Shares:
    def __init__(self) -> None:
        self._cameras: dict[str, _Camera] = {}
        self._start_s: float | None = None

    def note_frame(self, name: str, now_s: float, interval_s: float, need: Need) -> None:
        camera = self._cameras.setdefault(name, _Camera(now_s, now_s))
        kept = math.exp(-max(0, now_s - camera.seen_s) / _SETTLING_S)
        if need.worth is not None:
            latest = math.log(max(need.worth, 1e-3))
            camera.log_worth = latest if camera.log_worth is None else kept * camera.log_worth + (1 - kept) * latest
        camera.least_bps = max(need.least_bps, kept * camera.least_bps)
        camera.seen_s, camera.live_until_s = now_s, now_s + max(_SILENT_S, _SILENT_FRAMES * interval_s)

    def at(self, now_s: float, weights: Mapping[str, float], bitrate: float) -> dict[str, float]:
        """Of the cameras with those weights, each live one's share. At first all are taken to be live."""
        self._start_s = now_s if self._start_s is None else self._start_s
        unseen = _Camera(self._start_s + _SILENT_S, now_s)
        live = {name: each for name in weights if (each := self._cameras.get(name, unseen)).live_until_s >= now_s}
        known = [each.log_worth for each in live.values() if each.log_worth is not None]
        usual, all_weights = sum(known) / max(1, len(known)), sum(weights[name] for name in live)
        claims, floors = {}, {}
        for name, camera in live.items():
            claims[name] = weights[name] * math.exp(usual if camera.log_worth is None else camera.log_worth)
            fair = weights[name] / all_weights
            floors[name] = min(fair, max(_EVEN_PART * fair, camera.least_bps / bitrate))
        shares: dict[str, float] = {}
        # Those whose claims are furthest below their floors come first, and the others share what is left.
        for name in sorted(live, key=lambda name: claims[name] / floors[name]):
            shares[name] = max(floors[name], (1 - sum(shares.values())) * claims[name] / sum(claims.values()))
            del claims[name]
        return shares


def interest(boxes: StereoBoxes, width: int, height: int) -> float:
    """1 for a view with no key area. Each counts by how likely it is to be right."""
    area = sum(box.score * box.weight * (box.x1 - box.x0) * (box.y1 - box.y0) for box in boxes[0])
    return 1 + _SEEING_GAIN * math.sqrt(min(1.0, area / width / height))
