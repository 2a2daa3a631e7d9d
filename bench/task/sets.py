"""Labelled stereo folders, read a run of frames at a time so that their length does not matter."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.errors import SemlinkError
from ...runtime import Calibration, StereoPair
from ...runtime.inputs.datasets.folders import stereo_folders
from ...runtime.inputs.datasets.frames import stored_frames
from ...runtime.inputs.datasets.labels import LabelledObject, labels_for
from ...runtime.inputs.names import split_settings
from ...runtime.inputs.sources import Source, open_source
from ...runtime.values.object3d import projected
from ..clips import Clip
from .ap.precision import Objects, footprint

RUN_FRAMES = 50
"""The most that are held in memory, and coded as one video."""
_NEAREST_M = 0.1


@dataclass(frozen=True, eq=False)
class LabelledSet:
    folder: Path
    source: Source
    names: list[str]
    labels: Sequence[Objects]

    def runs(self) -> Iterator[tuple[range, Clip]]:
        """Consecutive pairs of one size, with their places in the set."""
        start = 0
        for _, alike in itertools.groupby(itertools.islice(self.source, len(self.names)), lambda pair: pair.left.shape):
            while pairs := list(itertools.islice(alike, RUN_FRAMES)):
                yield range(start, start := start + len(pairs)), Clip(pairs, self.source.fps, None)


def open_sets(folders: Sequence[Path], frames: int | None = None) -> list[LabelledSet]:
    """Every label is read now, so that a bad one is named before the long work starts."""
    sets: list[LabelledSet] = []
    for given in folders:
        folder = split_settings(given)[0]
        left_images = [frame.files[0] for frame in stored_frames(stereo_folders(folder))[0][:frames]]
        if any(folder.samefile(earlier.folder) for earlier in sets):
            raise SemlinkError(f"{folder} is given twice, which would count its cars twice.")
        if (labels := labels_for(folder, left_images)) is None:
            raise SemlinkError(f"{folder} has no label_2. Add it, with a KITTI label file for each left view.")
        sets.append(LabelledSet(folder, open_source(given), [image.stem for image in left_images], labels))
    if not any(label.kind == "car" for each in sets for labels in each.labels for label in labels):
        raise SemlinkError(f"No frame of {', '.join(map(str, folders))} has a labelled Car, so there is no score.")
    return sets


def right_labels(labels: Objects, pair: StereoPair) -> Objects | None:
    """KITTI labels only the left view. None where a calibration or a car's 3D box is missing."""
    if pair.calibration is None or any(label.kind == "car" and not label.is_3d for label in labels):
        return None
    return [_in_right_view(label, pair.calibration, pair.left.shape[1]) if label.is_3d else label for label in labels]


def _in_right_view(label: LabelledObject, calibration: Calibration, width_px: int) -> LabelledObject:
    """Each side of the 2D box moves as far as that side of the 3D box does between the views."""
    corners_m = np.array([(x, label.position_m[1], max(z, _NEAREST_M)) for x, z in footprint(label)])
    left, right = (
        np.sort(projected(corners_m, projection)[:, 0])[[0, -1]].clip(0, width_px - 1)
        for projection in (calibration.left, calibration.right)
    )
    x0, x1 = (np.array(label.corners[::2]) + right - left).clip(0, width_px - 1).tolist()
    moved = replace(label, corners=(x0, label.corners[1], max(x0, x1), label.corners[3]))
    return moved if x0 < x1 else replace(moved, truncation=1.0)
