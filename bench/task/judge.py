"""An outside detector as a judge of what a codec kept. It may be slow, so what it finds can be kept for later runs."""

import json
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.files import staged
from ...runtime.detection.detector import Detector
from ...runtime.objects import Object3D
from ...runtime.objects.user_finders import DetectorFinder
from ...runtime.values.calibration import Calibration
from ...runtime.values.frames import Box, Image
from ...training.detector.scores import LEAST_RANKED_SCORE
from .coders import fingerprint

SURE_SCORE = 0.5


class OutsideJudge:
    def __init__(self, detector: Detector, cache: Path | None = None) -> None:
        self.detector, self._cache = detector, cache

    def boxes(self, view: Image) -> list[Box]:
        """Faint ones too, for ranking."""
        about = self.detector.manifest.files, self.detector.runner.precision, self.detector.classes.used
        path = self._cache and self._cache / "judged" / f"{fingerprint([view], *about)}.json"
        if path and path.exists():
            try:
                return [Box(*row) for row in json.loads(path.read_text())]
            except (TypeError, ValueError) as error:
                raise SemlinkError(f"{path} is damaged. Delete it: it is only a cache.") from error
        boxes = list(self.detector(view, LEAST_RANKED_SCORE))
        if path:
            with staged(path) as scratch:
                scratch.write_text(json.dumps([(*box.corners, box.label, box.score) for box in boxes]))
        return boxes

    def cars(self, left: Image, right: Image, calibration: Calibration | None = None, /) -> list[Object3D]:
        """As a finder that looks at the left view alone."""
        found = DetectorFinder(self.boxes)(left, right)
        return [replace(each, kind="Car") for each in found if each.kind.lower() in ("car", "vehicle")]
