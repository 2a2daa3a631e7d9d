"""Rigs from calibration files: one file or two, or a folder with a file for each frame."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ....common.errors import SemlinkError
from ..names import check_settings, exists, split_settings
from .entries import Entries, Matrix, read_entries
from .formats import FORMATS, ONE_CAMERA, Views
from .rigs import Camera, Rig, Size, relative_pose

KITTI_COLOUR = (2, 3)
CALIBRATION_SETTINGS = ("baseline_m", "disparity_offset_px", "image_width", "image_height", "distortion_model")
"""They follow the name of a calibration file, or of a source that brings its own."""
_BASELINES_M = (0.005, 2.5)
_UNSTATED_METRES, _UNSTATED_MILLIMETRES = (0.005, 1.0), (20, 2500)
"""The baselines that only one unit explains. Those between may be centimetres, or squares of a chessboard."""


class RigFiles:
    """Gives the rig for a left picture's name and its view's size, by which some formats choose a mode.

    `numbers` are the views' cameras as KITTI counts them, one or two. In other formats, an odd one is the right.
    `in_view_order` says that two files belong to the two views in turn, whichever side they turn out to be on.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        numbers: Sequence[int] = KITTI_COLOUR,
        *,
        in_view_order: bool = False,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self._paths, (self._folder, own) = paths, split_settings(paths[0])
        self._per_frame = len(paths) == 1 and exists(self._folder) and self._folder.is_dir()
        self._settings = {**(settings or {}), **(own if self._per_frame else {})}
        check_settings(self._folder, self._settings, *CALIBRATION_SETTINGS)
        self._numbers, self._in_view_order = numbers, in_view_order
        self._latest: tuple[Size | None, Rig | SemlinkError] | None = None

    def checked(self) -> "RigFiles":
        """Raise now for whatever is wrong whichever pictures come."""
        if not self._per_frame:
            self("", None)
        return self

    def __call__(self, picture: str | Path, size: Size | None) -> Rig:
        if self._per_frame:
            return self._read([_frame_calibration(self._folder, Path(picture))], size)
        if self._latest is None or self._latest[0] != size:
            try:
                self._latest = size, self._read(self._paths, size)
            except SemlinkError as error:
                self._latest = size, error
        if isinstance(self._latest[1], SemlinkError):
            raise self._latest[1].with_traceback(None)
        return self._latest[1]

    def _read(self, paths: Sequence[Path], size: Size | None) -> Rig:
        files = []
        for path, own in map(split_settings, paths):
            check_settings(path, own, *CALIBRATION_SETTINGS)
            files.append(read_entries(path).joined(Entries.of(str(path), self._settings | own)))
        return rig_of(files, Views(self._numbers, size), in_view_order=self._in_view_order)


def _frame_calibration(folder: Path, image: Path) -> Path:
    """The file for one image in a folder like KITTI's `calib`. It is named for the frame, scene or sequence."""
    stems = [image.stem, f"{int(image.stem):06d}" if image.stem.isdecimal() else image.stem.partition("_")[0]]
    names = [stem + suffix for stem in (*stems, image.parent.name) for suffix in (".txt", ".TXT")]
    if (cityscapes := re.sub("(left|right)Img8bit$", "camera.json", image.stem)) != image.stem:
        names = [cityscapes, "/".join([*image.absolute().parent.parts[-2:], cityscapes])]
    if found := next((folder / name for name in names if (folder / name).is_file()), None):
        return found
    raise SemlinkError(f"{folder} has no {names[0]}, for {image.name}.")


def rig_of(files: Sequence[Entries], views: Views, *, in_view_order: bool = False) -> Rig:
    joined = files[0].joined(files[-1])
    if all(map(ONE_CAMERA.is_in, files)):
        found, cameras = ONE_CAMERA, [camera for file in files for camera in ONE_CAMERA.read(file, views)]
    else:
        # OpenCV's sample keeps the lenses in one file and their poses in another.
        names = ("P2", "P_rect_00", "P_rect_02", "K1", "M1", "T", "cam0", "STEREO", "cameraData", "extrinsic")
        if shared := [name for name in names if sum(file.has(name) for file in files) > 1]:
            raise SemlinkError(f"{files[0].file} and {files[1].file} both hold {shared[0]}. Give one of them.")
        if not (formats := [each for each in FORMATS if each is not ONE_CAMERA and each.is_in(joined)]):
            raise SemlinkError(
                f"{joined.file} holds no calibration that semlink knows: {', '.join(each.name for each in FORMATS)}. "
                "A file of your own needs OpenCV's K1, D1, K2, D2, R and T."
            )
        found, cameras, in_view_order = formats[0], formats[0].read(joined, views), True
    if len(cameras) < len(views.numbers):
        raise SemlinkError(
            f"{joined.file} describes one camera, and there are two views. Give the other camera's file with it."
        )
    if len(cameras) == 1:
        return Rig(joined.file, cameras)
    either_order = found is ONE_CAMERA and _second_is_left(cameras)
    if either_order:  # ROS has Tx = -fx * baseline, and many drivers drop the sign.
        cameras = [cameras[0], replace(cameras[1], projection=_lengths_times(cameras[1].projection, -1))]
    rig = _stereo_rig(joined, cameras, found.unit_m, in_view_order)
    if len(views.numbers) == 1:
        return replace(rig, cameras=[rig.cameras[(views.numbers[0] + rig.right_first) % 2]], right_first=False)
    return replace(rig, either_order=either_order, disparity_offset_px=joined.number("disparity_offset_px", default=0))


def _second_is_left(cameras: Sequence[Camera]) -> bool:
    first, second = (0 if camera.projection is None else camera.projection[0, 3] for camera in cameras)
    return bool(first == 0 < second)


def _stereo_rig(entries: Entries, cameras: list[Camera], unit_m: float | None, in_view_order: bool) -> Rig:
    """Put the left camera first, and bring lengths to metres."""
    name = entries.file
    projections = [camera.projection for camera in cameras if camera.projection is not None]
    if len(projections) == 2:
        shift = np.subtract(*(np.linalg.solve(matrix[:, :3], matrix[:, 3]) for matrix in projections))
    elif not projections and all(camera.pose is not None for camera in cameras):
        shift = -relative_pose(cameras)[:3, 3]
    else:
        shift = np.zeros(3)
    if not shift.any() and len(projections) == 2 and entries.has("baseline_m"):
        shift, lens = np.array([1.0, 0, 0]), projections[1][:, :3]
        cameras = [cameras[0], replace(cameras[1], projection=np.c_[lens, -lens @ shift])]
    if not shift.any():
        advice = "Calibrate them as a pair, and give each one's file."
        if len(projections) == 2:
            advice += " If their views are rectified, put ?baseline_m=METRES after the name instead."
        raise SemlinkError(f"{name} does not say how far apart the cameras are. {advice}")
    if abs(shift[0]) <= np.abs(shift[1:]).max():
        raise SemlinkError(f"In {name}, one camera is above or behind the other. They must be side by side.")
    if projections and not np.allclose(projections[0][1, 1:3], projections[1][1, 1:3], atol=0.5):
        raise SemlinkError(f"The projections in {name} differ in their rows, so they are not of one rectified pair.")
    to_metres, notes = _unit_m(entries, float(np.linalg.norm(shift)), unit_m)
    in_metres = partial(_lengths_times, factor=to_metres)
    cameras = [replace(each, pose=in_metres(each.pose), projection=in_metres(each.projection)) for each in cameras]
    if shift[0] < 0:
        notes.append(f"In {name} the right camera comes first, so the two are swapped.")
    return Rig(name, cameras[::-1] if shift[0] < 0 else cameras, bool(shift[0] < 0) and in_view_order, notes)


def _unit_m(entries: Entries, baseline: float, format_unit_m: float | None) -> tuple[float, list[str]]:
    """Return the file's unit of length, and what was assumed to find it."""
    if entries.has("baseline_m"):
        if not 0 < (stated_m := entries.number("baseline_m")) < _UNSTATED_MILLIMETRES[0]:
            raise SemlinkError(f"{entries.file}: baseline_m must be in metres and above 0; got {stated_m:g}.")
        return stated_m / baseline, []
    least_m, most_m = _BASELINES_M if format_unit_m else _UNSTATED_METRES
    if least_m <= baseline * (format_unit_m or 1) <= most_m:
        return format_unit_m or 1, []
    apart = f"In {entries.file} the cameras are {baseline:.4g} apart"
    advice = "give their distance in metres: add baseline_m to the file, or put ?baseline_m=METRES after its name."
    if not _UNSTATED_MILLIMETRES[0] <= baseline <= _UNSTATED_MILLIMETRES[1]:
        raise SemlinkError(f"{apart}, in a unit that it does not state. To state it, {advice}")
    return 1e-3, [f"{apart}, which is taken as millimetres. If that is wrong, {advice}"]


def _lengths_times(matrix: Matrix | None, factor: float) -> Matrix | None:
    if matrix is not None:
        matrix = matrix.copy()
        matrix[:3, 3] *= factor
    return matrix
