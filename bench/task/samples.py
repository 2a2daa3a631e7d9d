"""The window of each folder that the report shows side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...runtime.objects import Object3D
from ...runtime.values.frames import Image
from .ap.precision import Objects
from .coders import Case
from .scores import is_moderate_car

_WIDTH_PX, _HEIGHT_PX = 300, 130


@dataclass(eq=False)
class Sample:
    """Part of one left view. It is chosen from the labels alone, so that no coder's result has a say."""

    name: str
    labels: Objects
    x0: int = 0
    y0: int = 0
    pictures: dict[Case, Image] = field(default_factory=dict)
    findings: dict[Case, Sequence[Object3D]] = field(default_factory=dict)

    def keep(self, case: Case, view: Image, found: Sequence[Object3D]) -> None:
        """The window is centred on the smallest car, which a codec is likeliest to lose."""
        cars = [label.corners for label in self.labels if is_moderate_car(label)]
        x0, y0, x1, y1 = min(cars, key=lambda corners: corners[3] - corners[1], default=(0, 0, *view.shape[1::-1]))
        self.x0 = max(0, min(int(x0 + x1 - _WIDTH_PX) // 2, view.shape[1] - _WIDTH_PX))
        self.y0 = max(0, min(int(y0 + y1 - _HEIGHT_PX) // 2, view.shape[0] - _HEIGHT_PX))
        self.pictures[case] = view[self.y0 : self.y0 + _HEIGHT_PX, self.x0 : self.x0 + _WIDTH_PX].copy()
        self.findings[case] = found


def busiest_frame(labels: Sequence[Objects]) -> int:
    return max(range(len(labels)), key=lambda frame: sum(map(is_moderate_car, labels[frame])))
