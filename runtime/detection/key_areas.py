"""A frame's key areas: the user's regions, with the boxes that were given or else the detector's."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass, replace

import numpy as np

from ...common.cores import give_way
from ...common.errors import SemlinkError
from ..values.frames import MAX_WEIGHT, Box, Image, StereoBoxes, are_boxes, box_mask, size_text
from ..wire.packets import MAX_VIEW_BOXES
from .classes import ClassChoice
from .detector import Detector
from .overlap import overlaps
from .steady import SteadyBoxes
from .tracking import Scene

RUNS_PER_S = 10.0
_KEEPING_SCORE = 0.75
"""As a share of the score that starts a key area: the least that keeps one going."""
_EARLY = 0.4
"""The detector runs this share of a frame early rather than a whole frame late."""
_WAITING_SHARE = 0.05
"""Of the time between two live frames. A detector as quick as that is waited for, and so sees the very frame."""
_CELL_PX, _SAME_OVERLAP = 16, 0.5
_MOST_KEY_SHARE = 1 / 3
"""Of a view. Past it, a coder cannot afford to give key areas all that it would."""
_KEY_BITS = 2.5
"""About how many times the bits of the background a key area of weight 1 takes."""
_WEIGHT_POWER = 4
"""A step goes as the root of a weight, and at low rates bits go as about the root of a step."""
_Views = list[tuple[Box, ...]]
"""The detector's boxes in each view."""


@dataclass(frozen=True)
class _Run:
    views: futures.Future[_Views]
    time_s: float
    scene: int


class KeyAreaFinder:
    """Follows one camera. Any thread may change its classes and regions, from the next frame on."""

    def __init__(
        self,
        detector: Detector | None,
        *,
        regions: Sequence[Box] = (),
        classes: ClassChoice | None = None,
        mono: bool = False,
    ) -> None:
        self.live = False
        """Whether the detector runs beside the coder, as often as it can, while its last boxes are carried forward."""
        self.detector, self._views = detector, 1 if mono else 2
        self.set_regions(regions)
        if classes is not None:
            self.set_classes(classes)
        self._steady = [SteadyBoxes(detector.sure_score) for _ in range(self._views)] if detector else []
        self._scene, self._scenes, self._last_detector = Scene(), 0, self.detector
        self._ran_s = self._frame_s = -math.inf
        self._run: _Run | None = None
        self._runs, self._run_took_s, self._counts = 0, 0.0, Counter[str]()

    def __str__(self) -> str:
        return f"Detector: {self.detector.name}. {self.detector.classes}" if self.detector else "Detector: none."

    def set_regions(self, regions: Sequence[Box]) -> None:
        if not are_boxes(regions):
            raise SemlinkError("regions must be a sequence of Box.")
        self.regions = tuple(regions)

    def set_classes(self, classes: ClassChoice | None) -> None:
        """None goes back to the detector's usual ones."""
        if self.detector:
            self.detector = self.detector.choosing(classes)
        elif classes is not None:
            raise SemlinkError("Classes need a detector. Leave out --classes, or --detector none.")

    def report(self) -> dict[str, object]:
        """`boxes` counts the left view's, by class, over all frames."""
        own = self.detector
        name, used, left_out = (own.name, own.classes.used, own.classes.left_out) if own else ("none", {}, [])
        boxes = dict(Counter(dict(self._counts)).most_common())
        return {"name": name, "runs": self._runs, "classes": used, "left_out": left_out, "boxes": boxes}

    def wait(self) -> None:
        """Until no run is left beside the coder."""
        futures.wait([run.views] if (run := self._run) else [])

    def start(
        self,
        left: Image,
        right: Image,
        time_s: float,
        given: StereoBoxes | None = None,
        *,
        hinted: StereoBoxes = ((), ()),
        runs_per_s: float = RUNS_PER_S,
    ) -> Callable[[], StereoBoxes]:
        """Run the network, if it is due. What is returned does the rest, on any thread: call each once, in order.

        That gives boxes on whole pixels inside the views, and none for the right view of `mono`. `given` boxes take
        the place of the detector's, and a receiver's `hinted` ones add to either.
        """
        regions = self._regions_in(left)
        if given is None and (detector := self.detector):
            found = self._start_detector(detector, (left, right)[: self._views], time_s, runs_per_s)
            return lambda: _pair(
                [
                    _outranked(regions, _inside(_joined(*both), left), left)
                    for both in zip(found(), hinted, strict=False)
                ]
            )
        self._scene = Scene()
        own = [[*regions, *_inside(boxes, left)] for boxes in (given or ((), ()))[: self._views]]
        boxes = _pair([_joined(each, _inside(more, left)) for each, more in zip(own, hinted, strict=False)])
        return lambda: boxes

    def _start_detector(
        self, detector: Detector, views: Sequence[Image], time_s: float, runs_per_s: float
    ) -> Callable[[], list[list[Box]]]:
        step_s, least_score = self._scene.step_s(views[0], time_s), _KEEPING_SCORE * detector.sure_score
        is_new = step_s is None or detector is not self._last_detector
        if is_new:
            self._scenes, self._ran_s = self._scenes + 1, -math.inf
        gap_s, self._frame_s, self._last_detector = time_s - self._frame_s, time_s, detector
        seen, finish, wait_s = self._collected(0), None, 0.0
        if self._run is None and (time_s - self._ran_s + _EARLY * (step_s or 0)) * runs_per_s >= 1:
            self._ran_s, self._runs = time_s, self._runs + 1
            if self.live:
                # The caller may fill its arrays again meanwhile.
                own = [view.copy() for view in views]
                wait_s = _WAITING_SHARE * gap_s if self._run_took_s < _WAITING_SHARE * gap_s < math.inf else 0
                look = self._beside(lambda: detector.start(*own, least_score=least_score)())
                self._run = _Run(look, time_s, self._scenes)
            else:
                finish = detector.start(*views, least_score=least_score)

        def found() -> list[list[Box]]:
            results = seen + ([(finish(), time_s)] if finish else self._collected(wait_s))
            for index, steady in enumerate(self._steady):
                if is_new:
                    steady.reset()
                for boxes, seen_s in results:
                    steady.see(boxes[index], seen_s)
            shown = [steady.at(time_s) for steady in self._steady]
            self._counts.update(box.label for box in shown[0])
            return shown

        return found

    def _beside(self, look: Callable[[], _Views]) -> futures.Future[_Views]:
        """On a thread of its own. An executor would refuse work once the main thread has ended."""
        views = futures.Future[_Views]()

        def work() -> None:
            started_s = time.perf_counter()
            give_way()
            try:
                boxes = look()
                self._run_took_s = time.perf_counter() - started_s
                views.set_result(boxes)
            except Exception as error:
                views.set_exception(error)

        # Not a daemon: Python must not exit in the middle of a network.
        threading.Thread(target=work, name="semlink-detector", daemon=False).start()
        return views

    def _collected(self, wait_s: float) -> list[tuple[_Views, float]]:
        """The boxes of a run that has ended, and their frame's time, unless the scene has changed since."""
        if not ((run := self._run) and futures.wait([run.views], wait_s).done):
            return []
        self._run = None
        boxes = run.views.result()
        return [(boxes, run.time_s)] if run.scene == self._scenes else []

    def _regions_in(self, view: Image) -> list[Box]:
        for region in (regions := self.regions):
            if not _inside([region], view):
                raise SemlinkError(f"The region {region.corners} lies outside a view of {size_text(view)}.")
        return _inside(regions, view)


def _inside(boxes: Sequence[Box], view: Image) -> list[Box]:
    return list(filter(None, (box.on_pixels(view.shape[1], view.shape[0]) for box in boxes)))


def _pair(views: Sequence[Sequence[Box]]) -> StereoBoxes:
    if (count := max(map(len, views))) > MAX_VIEW_BOXES:
        raise SemlinkError(f"A view has {count} key areas, and the limit is {MAX_VIEW_BOXES}.")
    return tuple(views[0]), tuple(views[1]) if len(views) > 1 else ()


def _outranked(regions: list[Box], found: list[Box], view: Image) -> list[Box]:
    """The regions, and those of the detector's boxes that there is room for. The background alone pays for these."""
    found = found[: max(0, MAX_VIEW_BOXES - len(regions))]
    if not (regions and found):
        return regions + found
    grid = -(-view.shape[0] // _CELL_PX), -(-view.shape[1] // _CELL_PX), _CELL_PX
    marked, admitted = box_mask(regions, *grid), []
    share = float(marked.mean())
    heaviest = max(region.weight for region in regions)
    bits = alone_bits = 1 + share * (_KEY_BITS * math.sqrt(heaviest) - 1)
    for box in found:
        more = marked | box_mask([box], *grid)
        if (added := float(more.mean()) - share) == 0 or share + added <= _MOST_KEY_SHARE:
            bits += added * max(0, _KEY_BITS * math.sqrt(box.weight) - 1)
            marked, share = more, share + added
            admitted.append(box)
    # More bits on the boxes mean coarser steps everywhere, and the regions' weights make up for that.
    gain = (bits / alone_bits) ** _WEIGHT_POWER
    least = max((box.weight for box in admitted), default=0)
    return [replace(each, weight=min(MAX_WEIGHT, max(each.weight * gain, least))) for each in regions] + admitted


def _joined(own: list[Box], hinted: Sequence[Box]) -> list[Box]:
    """With those of a receiver's boxes that are new, as far as there is room."""
    if own and hinted:
        alike = overlaps(*(np.array([box.corners for box in boxes]) for boxes in (hinted, own))).max(1)
        hinted = [box for box, overlap in zip(hinted, alike, strict=True) if overlap < _SAME_OVERLAP]
    return [*own, *hinted[: max(0, MAX_VIEW_BOXES - len(own))]]
