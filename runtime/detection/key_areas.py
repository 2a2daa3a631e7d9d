"""A frame's key areas: the user's regions, with the boxes that were given or else the detector's."""

from collections.abc import Callable, Sequence

from ...common.errors import SemlinkError
from ..values.frames import Box, Image, StereoBoxes, size_text
from ..wire.packets import MAX_VIEW_BOXES


class KeyAreas:
    def __init__(self, regions: Sequence[Box]) -> None:
        if not _are_boxes(regions):
            raise SemlinkError("regions must be a sequence of Box.")
        self._regions = tuple(regions)

    def of(self, view: Image, given: StereoBoxes | None, detect: Callable[[], StereoBoxes]) -> StereoBoxes:
        """On whole pixels, inside views of this one's size."""
        if given is not None and not (len(given) == 2 and all(map(_are_boxes, given))):
            raise SemlinkError("boxes must be two sequences of Box: the left view's, then the right view's.")
        height, width = view.shape[:2]
        for region in self._regions:
            if region.on_pixels(width, height) is None:
                raise SemlinkError(f"The region {region.corners} lies outside a view of {size_text(view)}.")
        views = []
        for found in given or detect():
            views.append(tuple(filter(None, (box.on_pixels(width, height) for box in (*self._regions, *found)))))
            if len(views[-1]) > MAX_VIEW_BOXES:
                raise SemlinkError(f"A view has {len(views[-1])} key areas, and the limit is {MAX_VIEW_BOXES}.")
        return views[0], views[1]


def _are_boxes(boxes: object) -> bool:
    return isinstance(boxes, Sequence) and all(isinstance(box, Box) for box in boxes)
