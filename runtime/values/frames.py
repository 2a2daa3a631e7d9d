"""The values that go into a transmitter and come out of a receiver, and the limits on them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from .calibration import Calibration
from .object3d import Object3D

Image = NDArray[np.uint8]
Label = str
LABELS = ("vehicle", "person", "cyclist", "region")
"""The shipped detector's classes, and that of a user's region. A stream names any others in full."""
MAX_LABEL_BYTES = 32
MIN_WEIGHT, MAX_WEIGHT = 1 / 16, 16.0

MIN_SIDE_PX = 64
MAX_SIDE_PX, MAX_VIEW_PIXELS = 4096, 4096 * 2304
MAX_CODED_SIDE_PX, MAX_CODED_PIXELS = 1920, 1920 * 1200
"""Larger views are shrunk before they are coded."""
DEFAULT_FPS = 10.0
MIN_FPS, MAX_FPS = 0.01, 1000.0
MAX_TIME_NS = 10**21
MAX_FRAME_NUMBER = 2**40 - 1
MAX_CAMERAS, MAX_CAMERA_BYTES = 8, 24
MAX_FRAME_ID_BYTES = 255


@dataclass(frozen=True)
class Box:
    """A key area in pixels from the top left corner of one view; `x1` and `y1` are exclusive."""

    x0: float
    y0: float
    x1: float
    y1: float
    label: Label = "region"
    score: float = 1.0
    weight: float = field(default=1.0, compare=False)
    """How much its pixels matter, beside other key areas'. Only the transmitter knows it."""

    def __post_init__(self) -> None:
        if not (all(map(math.isfinite, self.corners)) and self.x0 < self.x1 and self.y0 < self.y1):
            raise SemlinkError(f"A box needs finite corners with x0 < x1 and y0 < y1; got {self.corners}.")
        label = self.label
        if not (isinstance(label, str) and label.isprintable() and 0 < len(label.encode()) <= MAX_LABEL_BYTES):
            raise SemlinkError(f"A box's label must be printable text of 1 to {MAX_LABEL_BYTES} bytes; got {label!r}.")
        if not (0 <= self.score <= 1 and MIN_WEIGHT <= self.weight <= MAX_WEIGHT):
            raise SemlinkError(
                f"A box needs a score from 0 to 1 and a weight from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}; "
                f"got {self.score} and {self.weight}."
            )

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x0, self.y0, self.x1, self.y1

    def on_pixels(self, width: int, height: int) -> "Box | None":
        """Return the whole pixels of a view that the box touches, or None if it lies outside."""
        x0, y0 = max(0, math.floor(self.x0)), max(0, math.floor(self.y0))
        x1, y1 = min(width, math.ceil(self.x1)), min(height, math.ceil(self.y1))
        return Box(x0, y0, x1, y1, self.label, self.score, self.weight) if x0 < x1 and y0 < y1 else None


StereoBoxes = tuple[Sequence[Box], Sequence[Box]]


@dataclass(frozen=True, eq=False)
class StereoPair:
    """Two [height, width, 3] RGB views taken together."""

    left: Image
    right: Image
    time_s: float | None = None
    """Since the start of their source. Without it, the pair's place and the frame rate give its time."""
    calibration: Calibration | None = None
    number: int | None = None
    """Its place in its source, where that is not its place among the pairs given."""
    time_ns: int | None = None
    """Its exact stamp on its source's own clock. With it, this is the time that is sent."""
    frame_ids: tuple[str, str] | None = None
    """The names of the views' coordinate frames, as in ROS."""
    boxes: StereoBoxes | Sequence[Box] | None = None
    """Key areas that take the place of the detector's: a list for each view, or one for a single camera."""
    camera: str = ""
    """Its camera's name in a rig."""


@dataclass(frozen=True, eq=False)
class LinkFigures:
    """How the link stood when a frame came out."""

    stream_id: int
    received_bytes: int
    """In all, so far."""
    missing_share: float
    """Of this frame's packets."""
    arrived_s: float
    """When its last packet came, on a live link."""
    rebuilding_s: float
    latency_s: float | None = None
    """Since its capture, where the link has a way back."""
    flow_px: NDArray[np.float32] | None = None
    """Between the views, where the codec has one and it was asked for."""
    sequence: int = 0
    """Its place among the frames that its camera sent. A gap means that a whole frame was lost."""


@dataclass(frozen=True, eq=False)
class ReceivedFrame:
    """A rebuilt pair. The arrays belong to the caller."""

    left: Image
    right: Image
    number: int
    """Its number in its source. A gap means that frames were skipped or lost."""
    time_s: float
    """The capture time that the transmitter was given."""
    boxes: StereoBoxes
    """The key areas of the left and the right view."""
    lost_fraction: float
    """The share of the picture whose packets never came, and that was concealed."""
    calibration: Calibration | None = None
    """The latest that the stream has carried."""
    objects: Sequence[Object3D] | None = None
    """What the receiver found in these pixels, or None if it was not asked to look."""
    link: LinkFigures | None = None
    """None for a radio's symbols."""
    camera: str = ""
    """Its camera's name in a rig."""
    time_ns: int | None = None
    """`time_s` exactly, or None for a radio's symbols."""
    frame_ids: tuple[str, str] | None = None
    """The latest that the stream has carried."""

    @property
    def views(self) -> list[Image]:
        """One camera alone has one."""
        return [self.left] if self.right is self.left else [self.left, self.right]


def size_is_supported(width: int, height: int) -> bool:
    return min(width, height) >= MIN_SIDE_PX and max(width, height) <= MAX_SIDE_PX and width * height <= MAX_VIEW_PIXELS


def size_is_codable(width: int, height: int) -> bool:
    is_small = max(width, height) <= MAX_CODED_SIDE_PX and width * height <= MAX_CODED_PIXELS
    return is_small and size_is_supported(width, height)


def check_codable(view: Image, coder: str) -> None:
    """For the codecs that cannot shrink views."""
    if not size_is_codable(view.shape[1], view.shape[0]):
        raise SemlinkError(f"A view of {size_text(view)} is too large for {coder}. Scale it to 1920x1200 or less.")


def parse_size(size: str | Sequence[int]) -> tuple[int, int]:
    """Takes "1280x720" or (1280, 720)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    found = re.fullmatch(r"\s*(\d{1,5})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,5})\s*", text)
    if not found or not size_is_supported(int(found[1]), int(found[2])):
        raise SemlinkError(f"The size must be WIDTHxHEIGHT, from 64x64 to 4096x2304; got {size!r}.")
    return int(found[1]), int(found[2])


def check_picture(image: Image, name: str = "A picture") -> Image:
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        found = f"{image.dtype} {list(image.shape)}" if isinstance(image, np.ndarray) else type(image).__name__
        raise SemlinkError(f"{name} must be a uint8 RGB array [height, width, 3]; got {found}.")
    return image


def check_views(left: Image, right: Image) -> None:
    """Refuse anything but two 8-bit RGB views of one supported size."""
    check_picture(left, "The left view")
    check_picture(right, "The right view")
    if left.shape != right.shape:
        raise SemlinkError(
            f"The views differ in size: left is {size_text(left)}, right is {size_text(right)}. "
            "Crop or scale them to one size."
        )
    if not size_is_supported(left.shape[1], left.shape[0]):
        raise SemlinkError(f"A view of {size_text(left)} is outside the supported sizes, 64x64 to 4096x2304. Scale it.")


def check_fps(fps: float) -> None:
    if not (isinstance(fps, Real) and MIN_FPS <= fps <= MAX_FPS):
        raise SemlinkError(f"The frame rate must be from {MIN_FPS:g} to {MAX_FPS:g} pairs a second; got {fps!r}.")


def exact_time_ns(time_s: float, time_ns: int | None) -> int:
    """`time_ns` if there is one. A time in seconds is kept to the microsecond."""
    if time_ns is None:
        if not (isinstance(time_s, Real) and abs(time_s) <= MAX_TIME_NS / 1e9):
            raise SemlinkError(f"time_s must be in seconds, within {MAX_TIME_NS / 1e9:g} of zero; got {time_s!r}.")
        return 1000 * round(float(time_s) * 1e6)
    if not (isinstance(time_ns, Integral) and abs(int(time_ns)) <= MAX_TIME_NS):
        raise SemlinkError(f"time_ns must be whole nanoseconds, within {MAX_TIME_NS:g} of zero; got {time_ns!r}.")
    return int(time_ns)


def is_camera_name(name: object) -> bool:
    """Such a name is safe in a path, an address and a page."""
    return isinstance(name, str) and len(name) <= MAX_CAMERA_BYTES and bool(re.fullmatch(r"(?a)[A-Za-z][\w-]*", name))


def check_camera_name(name: str) -> str:
    if not is_camera_name(name):
        raise SemlinkError(
            "A camera's name must start with a letter, and hold only A to Z, digits, _ and -, "
            f"{MAX_CAMERA_BYTES} at most; got {name!r}."
        )
    return name


def stamped_pair(pair: StereoPair, number: int, fps: float, *, mono: bool) -> StereoPair:
    """The pair checked, with its exact time, and with `number` unless it has its own."""
    right, boxes, ids = pair.left if mono else pair.right, pair.boxes, pair.frame_ids
    check_calibration(pair.calibration)
    check_views(pair.left, right)
    views = (boxes, ()) if mono and are_boxes(boxes) else (*boxes, ()) if mono and _are_views(boxes, 1) else boxes
    if not (views is None or _are_views(views, 2)):
        raise SemlinkError("boxes must be two sequences of Box: the left view's, then the right view's.")
    if ids and not (isinstance(ids, tuple | list) and len(ids) == 2 and all(map(_is_frame_id, ids))):
        raise SemlinkError(f"frame_ids must be two names of up to {MAX_FRAME_ID_BYTES} bytes; got {ids!r}.")
    number = number if pair.number is None else pair.number
    if not (isinstance(number, Integral) and 0 <= (number := int(number)) <= MAX_FRAME_NUMBER):
        raise SemlinkError(f"A frame's number must be a whole number from 0 to {MAX_FRAME_NUMBER}; got {number!r}.")
    time_ns = exact_time_ns(number / fps if pair.time_s is None else pair.time_s, pair.time_ns)
    return replace(pair, right=right, number=number, time_ns=time_ns, frame_ids=ids and (ids[0], ids[1]), boxes=views)


def are_boxes(boxes: object) -> TypeGuard[Sequence[Box]]:
    return isinstance(boxes, Sequence) and all(isinstance(box, Box) for box in boxes)


def _are_views(boxes: object, count: int) -> TypeGuard[StereoBoxes]:
    return isinstance(boxes, Sequence) and len(boxes) == count and all(map(are_boxes, boxes))


def _is_frame_id(name: object) -> bool:
    return isinstance(name, str) and len(name.encode()) <= MAX_FRAME_ID_BYTES


def check_calibration(calibration: object) -> None:
    if not isinstance(calibration, Calibration | None):
        raise SemlinkError(f"calibration must be a Calibration; got {type(calibration).__name__}.")


def size_text(image: Image) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"


def box_mask(boxes: Sequence[Box], height: int, width: int, cell_px: int = 1) -> NDArray[np.bool_]:
    """Mark the cells of a [height, width] grid, each `cell_px` square, that any box touches."""
    mask = np.zeros((height, width), bool)
    for box in boxes:
        x0, y0 = (max(0, int(edge // cell_px)) for edge in (box.x0, box.y0))
        x1, y1 = (max(0, int(-(-edge // cell_px))) for edge in (box.x1, box.y1))
        mask[y0:y1, x0:x1] = True
    return mask


def padded_views(left: Image, right: Image, unit_px: int) -> Image:
    """Stack the views, with their last row and column repeated up to a multiple of `unit_px`."""
    height, width = left.shape[:2]
    views = np.empty((2, height + -height % unit_px, width + -width % unit_px, 3), np.uint8)
    views[0, :height, :width], views[1, :height, :width] = left, right
    views[:, :height, width:] = views[:, :height, width - 1 : width]
    views[:, height:] = views[:, height - 1 : height]
    return views
