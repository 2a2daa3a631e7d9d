"""Finding the objects in each frame that a receiver rebuilds."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from ...common.errors import SemlinkError
from ..inputs.calibration.files import RigFiles
from ..inputs.calibration.rectifier import Rectifier
from ..inputs.names import Paths, one_or_two
from ..objects.finder import why_only_2d
from ..objects.following import Follower
from ..objects.user_finders import checked_call
from ..support.statistics import Recent
from ..values.calibration import Calibration
from ..values.frames import MAX_CAMERAS, ReceivedFrame
from ..values.object3d import Finder

_log = logging.getLogger(__name__)


class Watcher:
    """With neither `objects` nor `calib`, it leaves frames as they are."""

    def __init__(
        self,
        objects: bool | Finder,
        calib: Calibration | Paths | None,
        load: Callable[[], Finder],
        *,
        steer: Callable[[ReceivedFrame], None] | None = None,
        shows: bool = True,
    ) -> None:
        """`load` gives the bundle's finder. `steer` gets the objects, even where it `shows` none."""
        if not (isinstance(objects, bool) or callable(objects)):
            raise SemlinkError(f"objects must be True, False or a finder; got {type(objects).__name__}.")
        self._calibration = calib if isinstance(calib, Calibration) else None
        self._find_rig = None
        if calib and not isinstance(calib, Calibration):
            self._find_rig = RigFiles([Path(path) for path in one_or_two(calib, "A calibration")]).checked()
        self._rectifier = Rectifier(found=False)
        self._is_own = objects is True
        self._steer, self.finds_objects = steer, objects is not False and shows
        self._find = partial(checked_call, objects) if callable(objects) else load() if objects else None
        self._follower_of = lru_cache(MAX_CAMERAS)(lambda camera: Follower())
        self._times_s = Recent()
        self._found = 0
        self._only_2d: str | None = None

    def __call__(self, frame: ReceivedFrame) -> ReceivedFrame:
        frame = self._calibrated(frame)
        if self._find is None:
            return frame
        started_s = time.perf_counter()
        found = self._find(frame.left, frame.right, frame.calibration)
        objects = self._follower_of(frame.camera)(found, frame.left, frame.time_s)
        self._times_s.add(time.perf_counter() - started_s)
        self._found += len(objects)
        if self._steer:
            self._steer(replace(frame, objects=objects))
        if not self.finds_objects:
            return frame
        # A user's finder may well do without a second view or a calibration.
        is_flat = self._is_own or any(each.centre_m is None for each in objects)
        if is_flat and (reason := why_only_2d(frame.left, frame.right, frame.calibration)) not in (None, self._only_2d):
            self._only_2d = reason
            advice = "" if frame.right is frame.left else " Give --calib to either end."
            _log.warning("The boxes are only 2D: %s.%s", reason, advice)
        return replace(frame, objects=objects)

    def report(self) -> dict[str, object]:
        about = {"found": self._found, "frame_ms": self._times_s.percentiles_ms(), "only_2d": self._only_2d}
        return {"objects": about} if self._find else {}

    def _calibrated(self, frame: ReceivedFrame) -> ReceivedFrame:
        if self._calibration:
            return replace(frame, calibration=self._calibration)
        if self._find_rig is None or frame.right is frame.left:
            return frame
        rig = self._find_rig(f"{frame.number:06d}", size := (frame.left.shape[1], frame.left.shape[0]))
        if frame.calibration:
            # The transmitter has rectified the views already.
            return replace(frame, calibration=rig.for_rectified(size).calibration)
        (left, right), calibration = self._rectifier.apply([frame.left, frame.right], lambda: rig)
        return replace(frame, left=left, right=right, calibration=calibration)
