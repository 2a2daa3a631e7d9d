"""A frame's key areas: the user's regions, with the boxes that were given or else the detector's."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...engines.parts.link import Yolo
from ...engines.runner import Runner
from ..values.frames import MAX_WEIGHT, Box, Image, StereoBoxes, box_mask, size_text
from ..wire.packets import MAX_VIEW_BOXES
from .classes import ClassChoice
from .detector import Detector, YoloFile
from .scenes import Scene
from .steady import SteadyBoxes

RUNS_PER_S = 10.0
_KEEPING_SCORE = 0.75
"""As a share of the score that starts a key area: the least that keeps one going."""
_EARLY = 0.4
"""The detector runs this share of a frame early rather than a whole frame late."""
_CELL_PX = 16
_MOST_KEY_SHARE = 1 / 3
"""Of a view. Past it, a coder cannot afford to give key areas all that it would."""
_KEY_BITS = 2.5
"""About how many times the bits of the background a key area of weight 1 takes."""
_WEIGHT_POWER = 4
"""A step goes as the root of a weight, and at low rates bits go as about the root of a step."""


class KeyAreaFinder:
    """Follows one stream.

    `runner` and `yolo` are the bundle's detector. `detector` is a YOLO file to use instead, or "none".
    """

    def __init__(
        self,
        runner: Runner,
        yolo: Yolo | None = None,
        *,
        regions: Sequence[Box] = (),
        detector: str | os.PathLike[str] | None = None,
        classes: ClassChoice | None = None,
        mono: bool = False,
    ) -> None:
        if not _are_boxes(regions):
            raise SemlinkError("regions must be a sequence of Box.")
        self._regions, self._views = tuple(regions), 1 if mono else 2
        self.detector: Detector | None = None
        if detector is None:
            self.detector, self._name = Detector(runner, yolo, classes), "the bundle's"
        elif not isinstance(detector, str | os.PathLike):
            raise SemlinkError(f'detector must be the path of a YOLO file, or "none"; got {detector!r}.')
        elif str(detector).lower() != "none":
            self.detector = own = YoloFile(Path(detector), classes)
            self._name = f"{Path(detector).name}, on the {own.device}"
        elif classes is not None:
            raise SemlinkError("Classes need a detector. Leave out --classes, or --detector none.")
        else:
            self._name = "none"
        self._steady = [SteadyBoxes(self.detector.sure_score) for _ in range(self._views)] if self.detector else []
        self._scene, self._ran_s, self._runs = Scene(), 0.0, 0

    def __str__(self) -> str:
        return f"Detector: {self._name}." + (f" {self.detector.classes}" if self.detector else "")

    def report(self) -> dict[str, object]:
        used, left_out = (self.detector.classes.used, self.detector.classes.left_out) if self.detector else ({}, [])
        return {"name": self._name, "runs": self._runs, "classes": used, "left_out": left_out}

    def start(
        self,
        left: Image,
        right: Image,
        time_s: float,
        given: StereoBoxes | None = None,
        *,
        runs_per_s: float = RUNS_PER_S,
    ) -> Callable[[], StereoBoxes]:
        """Run the network, if it is due. What is returned does the rest, on any thread: call each once, in order.

        That gives boxes on whole pixels inside the views, and none for the right view of `mono`. `given` boxes take
        the place of the detector's.
        """
        regions = self._regions_in(left)
        if given is None and self.detector:
            found = self._start_detector(self.detector, (left, right)[: self._views], time_s, runs_per_s)
            return lambda: _pair([_outranked(regions, _inside(boxes, left), left) for boxes in found()])
        self._scene.forget()
        if given is not None and not (isinstance(given, Sequence) and len(given) == 2 and all(map(_are_boxes, given))):
            raise SemlinkError("boxes must be two sequences of Box: the left view's, then the right view's.")
        boxes = _pair([[*regions, *_inside(own, left)] for own in (given or ((), ()))[: self._views]])
        return lambda: boxes

    def _start_detector(
        self, detector: Detector, views: Sequence[Image], time_s: float, runs_per_s: float
    ) -> Callable[[], list[list[Box]]]:
        step_s, finish = self._scene.step_s(views[0], time_s), None
        if step_s is None or (time_s - self._ran_s + _EARLY * step_s) * runs_per_s >= 1:
            finish = detector.start(*views, least_score=_KEEPING_SCORE * detector.sure_score)
            self._ran_s, self._runs = time_s, self._runs + 1

        def found() -> list[list[Box]]:
            for steady, boxes in zip(self._steady, finish() if finish else (), strict=False):
                if step_s is None:
                    steady.reset()
                steady.see(boxes, time_s)
            return [steady.at(time_s) for steady in self._steady]

        return found

    def _regions_in(self, view: Image) -> list[Box]:
        for region in self._regions:
            if not _inside([region], view):
                raise SemlinkError(f"The region {region.corners} lies outside a view of {size_text(view)}.")
        return _inside(self._regions, view)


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


def _are_boxes(boxes: object) -> bool:
    return isinstance(boxes, Sequence) and all(isinstance(box, Box) for box in boxes)
