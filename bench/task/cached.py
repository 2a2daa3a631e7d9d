"""The slow work that `--cache` keeps for later runs: the peers' encodings, and what an outside judge finds."""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import PIL

from ...common.errors import SemlinkError
from ...common.files import staged
from ...runtime import Calibration, Object3D
from ...runtime.detection.detector import Detector
from ...runtime.objects.user_finders import DetectorFinder
from ...runtime.values.frames import Box, Image
from ...training.detector.scores import LEAST_RANKED_SCORE
from ..peers import Tried

SURE_SCORE = 0.5
_RECIPE = 2
"""To be raised when a peer's settings or the judge's input change, so that nothing older is read from a cache."""


class Encodings(Tried):
    """One peer's, of one run of pictures. `about` is whatever else decides its output."""

    def __init__(self, images: Sequence[Image], fps: float, cache: Path | None, about: object) -> None:
        self._folder = cache and cache / "coded" / _fingerprint(images, about, fps, av.__version__, PIL.__version__)
        for path in sorted(self._folder.glob("at *.npz")) if self._folder else ():
            with _reading(path), np.load(path) as arrays:
                self.update({float(path.stem.removeprefix("at ")): [array.tobytes() for array in arrays.values()]})

    def __setitem__(self, setting: float, frames: Sequence[bytes]) -> None:
        super().__setitem__(setting, frames)
        if self._folder:
            with staged(self._folder / f"at {float(setting)}.npz") as scratch:
                np.savez(scratch, *(np.frombuffer(frame, np.uint8) for frame in frames))


class OutsideJudge:
    def __init__(self, detector: Detector, cache: Path | None = None) -> None:
        self.detector, self._cache = detector, cache

    def boxes(self, view: Image) -> list[Box]:
        """Faint ones too, for ranking."""
        about = self.detector.manifest.files, self.detector.runner.precision, self.detector.classes.used
        path = self._cache and self._cache / "judged" / f"{_fingerprint([view], *about)}.json"
        if path and path.exists():
            with _reading(path):
                return [Box(*row) for row in json.loads(path.read_text())]
        boxes = list(self.detector(view, LEAST_RANKED_SCORE))
        if path:
            with staged(path) as scratch:
                scratch.write_text(json.dumps([(*box.corners, box.label, box.score) for box in boxes]))
        return boxes

    def cars(self, left: Image, right: Image, calibration: Calibration | None = None, /) -> list[Object3D]:
        """As a finder that looks at the left view alone."""
        found = DetectorFinder(self.boxes)(left, right)
        return [replace(each, kind="Car") for each in found if each.kind.lower() in ("car", "vehicle")]


def _fingerprint(images: Sequence[Image], *about: object) -> str:
    digest = hashlib.sha256(repr((_RECIPE, about, [image.shape for image in images])).encode())
    for image in images:
        digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()[:32]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise SemlinkError(f"{path} is damaged. Delete it: it is only a cache.") from error
