"""One side's networks, of whichever parts it uses: loading them, timing them and giving them back."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ...engines.backend import Backend
from ...engines.bundle.bundle import Bundle
from ...engines.chains import Runners
from ...engines.detectors.opening import DetectorName
from ...engines.parts.detector import DETECTOR
from ...engines.parts.objects import OBJECTS
from ...engines.parts.predicted import PREDICTED as PREDICTED_PART
from ...engines.stages import Side
from ..codec.choice import INDEPENDENT, PREDICTED, PredictedCodec, codec_of, codings_for
from ..codec.protocol import Codec
from ..detection.classes import ClassChoice
from ..detection.detector import Detector, open_detector
from ..detection.key_areas import KeyAreaFinder
from ..objects.finder import find_objects
from ..support.statistics import Recent
from ..values.frames import Box
from ..values.object3d import Finder

_Self = TypeVar("_Self", bound="Endpoint")
_log = logging.getLogger(__name__)


class Networks:
    def __init__(self, backend: Backend, side: Side) -> None:
        self.backend, self.side = backend, side
        self.runners = Runners({}, {})
        self._detectors: dict[str, Detector] = {}
        self._finders: list[KeyAreaFinder] = []
        self._untrained = False
        self._frame_s, self._engine_s = Recent(), Recent()

    @property
    def frames(self) -> int:
        return self._frame_s.count

    def load(self, backend: Backend, label: str = "") -> Runners:
        """Load this side of one part. Its stages are timed, reported and closed with the others, after `label`."""
        runners = backend.runners(self.side)
        stages, chains = ({label + name: each for name, each in own.items()} for own in (runners, runners.chains))
        self.runners = Runners({**self.runners, **stages}, self.runners.chains | chains)
        if backend.bundle.manifest.untrained and not self._untrained:
            self._untrained = True
            _log.warning("The %s has untrained weights. Its times are real, and its pictures are not.", self.side)
        return runners

    def load_codecs(self, coding: str | None = None) -> dict[str, tuple[Codec, Runners]]:
        """Those that a coding may use, or else all, each with its stages."""
        own, codings = self.backend.bundle, codings_for(self.backend.bundle, coding)
        # Predicted coding runs none of the link's stages, but for the receiver's concealment.
        is_needless = coding == PREDICTED and self.side == "transmitter"
        link = Runners({}, {}) if is_needless else self.load(self.backend)
        codecs = {INDEPENDENT: (codec_of(own), link)} if INDEPENDENT in codings else {}
        if PREDICTED in codings:
            # No stream depends on this part, so the shipped one serves a bundle that is older than it.
            runners = self.load(self.backend.sibling(PREDICTED_PART, or_shipped=True))
            codecs[PREDICTED] = PredictedCodec(), link | runners
        return codecs

    def key_area_finder(
        self,
        regions: Sequence[Box],
        detector: DetectorName | Detector | None,
        classes: ClassChoice | None,
        *,
        mono: bool = False,
    ) -> KeyAreaFinder:
        """One for each camera. Those that name the same detector share its engine. "none" names none."""
        if detector is not None and str(detector).lower() == "none":
            shared = None
        elif isinstance(detector, Detector):
            shared = detector
        elif (shared := self._detectors.get(key := repr(detector))) is None:
            shared = self._detectors[key] = open_detector(detector, backend=self.backend)
            name = "detector" if len(self._detectors) == 1 else f"detector {len(self._detectors)}"
            self.runners = Runners({name: shared.runner, **self.runners}, self.runners.chains)
        self._finders.append(finder := KeyAreaFinder(shared, regions=regions, classes=classes, mono=mono))
        return finder

    def object_finder(self) -> Finder:
        """The bundle's 3D finder. The shipped one knows only roads, so the shipped detector is its witness."""
        backend, witness = self.backend.sibling(OBJECTS), None
        if backend.bundle.weights_id == Bundle.open(None, OBJECTS).weights_id:
            # The bundle's own copy may have its engine built, but one that was taught knows other classes.
            own, shipped = backend.bundle.sibling(DETECTOR, or_shipped=True), Bundle.open(None, DETECTOR)
            witness = open_detector(
                backend=backend.for_bundle(own if own.weights_id == shipped.weights_id else shipped)
            )
            self.runners = Runners({**self.runners, "detector": witness.runner}, self.runners.chains)
        return partial(find_objects, self.load(backend), witness=witness)

    def close(self) -> None:
        for finder in self._finders:
            finder.wait()
        self.runners.close()

    @property
    def _busy_s(self) -> float:
        """A detector that runs beside the coder takes none of a frame's time."""
        beside = {each.detector.runner for each in self._finders if each.live and each.detector}
        return self.runners.busy_s - sum(each.busy_s for each in self.runners.values() if each in beside)

    def start_frame(self, earlier_s: float = 0.0) -> Callable[[], float]:
        """Call the result when the frame is done, for the time that it took. `earlier_s` was spent on it before."""
        started_s, busy_s = time.perf_counter() - earlier_s, self._busy_s

        def done() -> float:
            self._engine_s.add(self._busy_s - busy_s)
            self._frame_s.add(frame_s := time.perf_counter() - started_s)
            return frame_s

        return done

    def report(self) -> dict[str, object]:
        return {
            "frames": self.frames,
            "preset": self.backend.bundle.manifest.preset,
            "untrained": self._untrained,
            "backend": self.backend.name,
            "precision": self.backend.precision,
            "stage_precisions": {name: runner.precision for name, runner in self.runners.items()},
            "frame_ms": self._frame_s.percentiles_ms(),
            "engine_ms": self._engine_s.percentiles_ms(),
        }


class Endpoint:
    """What every transmitter and receiver has in common."""

    networks: Networks

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back any GPU memory now. Otherwise that happens on collection, or when Python exits."""
        self.networks.close()

    def report(self) -> dict[str, object]:
        """The figures so far, as the command's `--json` gives them."""
        return self.networks.report()
