"""KITTI object labels."""

from dataclasses import dataclass
from pathlib import Path

from ....common.errors import SemlinkError
from ...values.frames import Box, Label
from .folders import NameKey, files_by_frame, name_key, subfolder

# None marks the kinds that are neither a key object nor certain background.
_LABEL_OF_KIND: dict[str, Label | None] = {
    "car": "vehicle",
    "van": "vehicle",
    "truck": "vehicle",
    "pedestrian": "person",
    "person_sitting": "person",
    "cyclist": "cyclist",
    "tram": None,
    "misc": None,
    "dontcare": None,
}
_FIELD_COUNTS = (15, 16)  # Result files add a score.
_UNKNOWN_M = -1000
_LARGEST_NUMBER = 1e12


@dataclass(frozen=True)
class LabelledObject:
    """One line of a label or result file. Metres are in the rectified camera's frame: x right, y down, z ahead."""

    kind: str
    """KITTI's type in lower case."""
    truncation: float
    occlusion: float
    alpha_rad: float
    corners: tuple[float, float, float, float]
    """In the left view: x0, y0, x1, y1."""
    size_m: tuple[float, float, float]
    """Height, width and length. Negative where only the 2D box is known."""
    position_m: tuple[float, float, float]
    """The centre of the box's floor."""
    yaw_rad: float
    score: float | None = None
    """Only results have one, of any scale."""

    @property
    def box(self) -> Box:
        """Labelled `region` where the kind is not one that the detector learns."""
        return Box(*self.corners, _LABEL_OF_KIND.get(self.kind) or "region")

    @property
    def is_kitti_kind(self) -> bool:
        return self.kind in _LABEL_OF_KIND

    @property
    def is_3d(self) -> bool:
        return min(self.size_m) > 0 and self.position_m[2] != _UNKNOWN_M


def read_labels(path: Path) -> list[LabelledObject]:
    """Read one frame's label or result file. An empty file is a frame with no objects."""
    return parse_labels(path.read_text("utf-8-sig", errors="replace"), str(path))


def parse_labels(text: str, source: str) -> list[LabelledObject]:
    objects: list[LabelledObject] = []
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.split():
            try:
                objects.append(_parse_fields(fields))
            except ValueError as error:
                raise SemlinkError(f"{source}, line {number} is not a KITTI label in UTF-8: {error}") from error
            if (objects[0].score is None) != (objects[-1].score is None):
                raise SemlinkError(
                    f"{source}, line {number} has {len(fields)} fields, unlike the lines above it. "
                    "Either every line ends in a score, as the 16th field, or none does."
                )
    return objects


def _parse_fields(fields: list[str]) -> LabelledObject:
    if len(fields) not in _FIELD_COUNTS:
        raise ValueError(f"expected 15 or 16 fields separated by spaces, found {len(fields)}.")
    kind = fields[0].lower()
    if not (kind.isprintable() and kind[0].isalpha()) or "\N{REPLACEMENT CHARACTER}" in kind:
        raise ValueError(f"it must begin with a type, such as Car, and not {fields[0][:40]!r}.")
    numbers = [float(field) for field in fields[1:]]
    if not all(abs(number) < _LARGEST_NUMBER for number in numbers):
        raise ValueError(f"every number must be finite, and below {_LARGEST_NUMBER:g}.")
    truncation, occlusion, alpha, x0, y0, x1, y1, height, width, length, x, y, z, yaw, *score = numbers
    # A detector's box may lose all its area when it is clipped to the picture.
    if not (x0 <= x1 and y0 <= y1 if score else x0 < x1 and y0 < y1):
        raise ValueError(f"a box needs corners with x0 < x1 and y0 < y1; got {(x0, y0, x1, y1)}.")
    corners, size_m = (x0, y0, x1, y1), (height, width, length)
    return LabelledObject(kind, truncation, occlusion, alpha, corners, size_m, (x, y, z), yaw, *score)


def label_files(folder: Path) -> dict[NameKey, Path]:
    """Return a folder's text files in the order of their frames."""
    return files_by_frame(folder, {".txt"})


def labels_for(folder: Path, left_images: list[Path]) -> list[list[LabelledObject]] | None:
    """Return each image's labels from the folder's `label_2`, or None if it has no such subfolder."""
    label_folder = subfolder(folder, "label_2")
    if label_folder is None:
        return None
    files = label_files(label_folder)
    for image in left_images:
        if name_key(image) not in files:
            raise SemlinkError(f"{image} has no label file in {label_folder}. An empty file means no objects.")
    return [read_labels(files[name_key(image)]) for image in left_images]
