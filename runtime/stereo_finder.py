"""The shipped finder on its own: stereo pairs in, objects out."""

import os

from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.parts.objects import OBJECTS
from .stream.networks import Endpoint, Networks
from .values.calibration import Calibration
from .values.frames import Image, check_calibration, check_views
from .values.object3d import Object3D


class StereoFinder(Endpoint):
    """Finds cars, vans, trucks, pedestrians and cyclists from pixels alone. It keeps nothing from pair to pair."""

    def __init__(
        self,
        *,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        self.networks = Networks(open_backend(backend, bundle, precision, OBJECTS), "receiver")
        self._find = self.networks.object_finder()

    def __call__(self, left: Image, right: Image, calibration: Calibration | None = None) -> list[Object3D]:
        """The surest first. They are only 2D where `why_only_2d` gives a reason."""
        check_views(left, right)
        check_calibration(calibration)
        done = self.networks.start_frame()
        objects = self._find(left, right, calibration)
        done()
        return objects
