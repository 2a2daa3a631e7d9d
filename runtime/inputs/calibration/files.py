"""Rigs from the calibration files of KITTI, OpenCV, ROS, EuRoC and Kalibr."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ....common.errors import SemlinkError
from .entries import Entries, Matrix, read_entries
from .rigs import Camera, Rig, Size, inverse, relative_pose

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
KITTI_COLOUR = (2, 3)
_MATRIX = ("K", "M", "camera_matrix", "mtx")
_DISTORTION = ("D", "distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist", "distortion")
_SIDES = (("1", "left", "l"), ("2", "right", "r"))
_PINHOLE_MODELS = ("plumbbob", "rationalpolynomial", "radialtangential", "radtan", "none")
_FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt8")
_METRES, _MILLIMETRES = (0.005, 2.5), (20, 2500)
"""The baselines that are read in each unit. Those between may be centimetres, or squares of a chessboard."""


def one_or_two(paths: Paths, what: str) -> list[str]:
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if len(given) not in (1, 2):
        raise SemlinkError(f"{what} is one path, or a left and a right one; got {len(given)}.")
    return given


def read_rig(paths: Sequence[Path], numbers: Sequence[int] = KITTI_COLOUR, *, in_view_order: bool = False) -> Rig:
    """`numbers` are the views' cameras as KITTI counts them, one or two. In other formats, an odd one is the right.

    `in_view_order` says that two files belong to the two views in turn, whichever side they turn out to be on.
    """
    files = [read_entries(path) for path in paths]
    joined = Entries(" with ".join(each.file for each in files), files[0].values | files[-1].values)
    if all(each.has(*_MATRIX, "intrinsics", "projection_matrix") for each in files):
        cameras = [_single(each) for each in files]
    else:
        if shared := [
            name for name in ("P2", "P_rect_02", "K1", "M1", "T", "cam0") if sum(f.has(name) for f in files) > 1
        ]:
            raise SemlinkError(f"{files[0].file} and {files[1].file} both hold {shared[0]}. Give one of them.")
        cameras, in_view_order = _several(joined, numbers), True
    if len(cameras) < len(numbers):
        raise SemlinkError(
            f"{joined.file} describes one camera, and there are two views. Give the other camera's file with it."
        )
    if len(cameras) == 1:
        return Rig(joined.file, cameras)
    rig = _stereo_rig(joined, cameras, in_view_order)
    if len(numbers) == 1:
        return replace(rig, cameras=[rig.cameras[(numbers[0] + rig.right_first) % 2]], right_first=False)
    return rig


def _several(entries: Entries, numbers: Sequence[int]) -> list[Camera]:
    if entries.has("P_rect_00", "P_rect_02", "P_rect_03"):
        return [_kitti_raw(entries, f"{number:02d}") for number in numbers]
    if entries.has("P0", "P3") or (entries.has("P2") and not entries.has("P1")):
        size = _size(entries)
        return [Camera(projection=_intrinsic(entries, 4, f"P{number}"), rectified_size=size) for number in numbers]
    if entries.has("cam0"):
        cameras = [replace(_single(entries.section("cam0")), pose=np.eye(4))]
        if entries.has("cam1"):
            right = entries.section("cam1")
            cameras.append(replace(_single(right), pose=inverse(_pose(right, "T_cn_cnm1"))))
        return cameras
    if entries.has(*_sided(0, *_MATRIX, "P")):
        return [_opencv(entries, side) for side in (0, 1)]
    raise SemlinkError(
        f"{entries.file} holds no calibration that semlink knows. It needs KITTI's P2 and P3, OpenCV's K1, D1, K2, "
        "D2, R and T, ROS's camera_matrix, or EuRoC's intrinsics."
    )


def _kitti_raw(entries: Entries, number: str) -> Camera:
    camera = Camera(
        projection=_intrinsic(entries, 4, f"P_rect_{number}"), rectified_size=_size(entries, f"S_rect_{number}")
    )
    if not entries.has(f"K_{number}"):
        return camera
    return replace(
        camera,
        matrix=_intrinsic(entries, 3, f"K_{number}"),
        distortion=entries.numbers((5,), f"D_{number}"),
        size=_size(entries, f"S_{number}"),
        rotation=_rotation(entries, f"R_rect_{number}"),
    )


def _opencv(entries: Entries, side: int) -> Camera:
    size = _size(entries, prefix=_SIDES[side][1])
    camera = Camera(size=size, rectified_size=size)
    if entries.has(*_sided(0, "P"), *_sided(1, "P")):
        camera = replace(camera, projection=_intrinsic(entries, 4, *_sided(side, "P")))
    if not entries.has(*_sided(0, *_MATRIX), *_sided(1, *_MATRIX)):
        return camera
    camera = _with_lens(camera, entries, _intrinsic(entries, 3, *_sided(side, *_MATRIX)), _sided(side, *_DISTORTION))
    if camera.projection is not None and entries.has(*_sided(0, "R")):
        return replace(camera, rotation=_rotation(entries, *_sided(side, "R")))
    pose = np.eye(4)
    if side:
        pose[:3] = np.c_[_rotation(entries, "R", "rotation"), entries.numbers((3,), "T", "translation")]
    return replace(camera, pose=inverse(pose))


def _single(entries: Entries) -> Camera:
    """ROS's file or message, EuRoC's sensor.yaml, a camera of Kalibr's, or OpenCV's file for one camera."""
    size = _size(entries)
    camera = Camera(size=size, rectified_size=size, pose=_pose(entries, "T_BS") if entries.has("T_BS") else None)
    if (model := entries.word("camera_model")) not in ("", "pinhole"):
        raise SemlinkError(f"{entries.file} has the camera_model {model}. Calibrate with the pinhole model.")
    if entries.has("intrinsics"):
        fx, fy, cx, cy = entries.numbers((4,), "intrinsics")
        if min(fx, fy) <= 0:
            raise SemlinkError(f"{entries.file}: intrinsics must begin with two focal lengths above 0.")
        return _with_lens(camera, entries, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), _DISTORTION)
    if entries.has("projection_matrix", "P"):
        camera = replace(
            camera,
            projection=_intrinsic(entries, 4, "projection_matrix", "P"),
            rotation=_rotation(entries, "rectification_matrix", "R"),
        )
    return _with_lens(camera, entries, _intrinsic(entries, 3, "camera_matrix", *_MATRIX), _DISTORTION)


def _with_lens(camera: Camera, entries: Entries, matrix: Matrix, distortion_names: Sequence[str]) -> Camera:
    flag = {"1": "fisheye", "true": "fisheye", "0": "plumbbob", "false": "plumbbob"}
    model = entries.word("distortion_model") or flag.get(entries.word("fisheye_model", "fisheye"), "")
    if model not in ("", *_PINHOLE_MODELS, *_FISHEYE_MODELS):
        raise SemlinkError(
            f"{entries.file} has the distortion_model {model}. Calibrate with plumb_bob (radial-tangential), "
            "rational_polynomial or equidistant."
        )
    fisheye = model in _FISHEYE_MODELS
    counts = (4,) if fisheye else (4, 5, 8, 12, 14)
    distortion = np.zeros(4) if model == "none" else entries.numbers(counts, *distortion_names)
    if not model and len(distortion) == 4 and distortion.any():
        raise SemlinkError(
            f"{entries.file} has four distortion coefficients, which may be a fisheye's or an ordinary lens's. "
            "Add the line 'distortion_model: equidistant' or 'distortion_model: plumb_bob'."
        )
    return replace(camera, matrix=matrix, distortion=distortion, fisheye=fisheye)


def _stereo_rig(entries: Entries, cameras: list[Camera], in_view_order: bool) -> Rig:
    """Put the left camera first, and bring lengths to metres."""
    name, notes = entries.file, []
    projections = [camera.projection for camera in cameras if camera.projection is not None]
    if len(projections) == 2:
        shift = np.subtract(*(np.linalg.solve(matrix[:, :3], matrix[:, 3]) for matrix in projections))
    elif not projections and all(camera.pose is not None for camera in cameras):
        shift = -relative_pose(cameras)[:3, 3]
    else:
        shift = np.zeros(3)
    if not shift.any():
        raise SemlinkError(
            f"{name} does not say how far apart the cameras are. Calibrate them as a pair, and give each one's file."
        )
    if abs(shift[0]) <= np.abs(shift[1:]).max():
        raise SemlinkError(f"In {name}, one camera is above or behind the other. They must be side by side.")
    if projections and not np.allclose(projections[0][1, 1:3], projections[1][1, 1:3], atol=0.5):
        raise SemlinkError(f"The projections in {name} differ in their rows, so they are not of one rectified pair.")
    baseline, to_metres = float(np.linalg.norm(shift)), 1.0
    if entries.has("baseline_m"):
        to_metres = entries.numbers((1,), "baseline_m")[0] / baseline
        if to_metres <= 0:
            raise SemlinkError(f"{name}: baseline_m must be above 0.")
    elif not _METRES[0] <= baseline <= _METRES[1]:
        apart, advice = (
            f"In {name} the cameras are {baseline:.4g} apart",
            "add their distance in metres, as baseline_m.",
        )
        if not _MILLIMETRES[0] <= baseline <= _MILLIMETRES[1]:
            raise SemlinkError(f"{apart}, in a unit that it does not state. To that file, {advice}")
        to_metres = 1e-3
        notes.append(f"{apart}, which is taken as millimetres. If that is wrong, {advice}")
    cameras = [
        replace(
            camera, pose=_lengths_times(camera.pose, to_metres), projection=_lengths_times(camera.projection, to_metres)
        )
        for camera in cameras
    ]
    if shift[0] < 0:
        notes.append(f"In {name} the right camera comes first, so the two are swapped.")
    return Rig(name, cameras[::-1] if shift[0] < 0 else cameras, bool(shift[0] < 0) and in_view_order, notes)


def _lengths_times(matrix: Matrix | None, factor: float) -> Matrix | None:
    if matrix is not None:
        matrix = matrix.copy()
        matrix[:3, 3] *= factor
    return matrix


def _sided(side: int, *names: str) -> list[str]:
    return [joined for name in names for mark in _SIDES[side] for joined in (name + mark, mark + name)]


def _intrinsic(entries: Entries, columns: int, *names: str) -> Matrix:
    matrix = entries.numbers((3 * columns,), *names).reshape(3, columns)
    if min(matrix.diagonal()[:2]) <= 0 or not np.allclose([matrix[1, 0], *matrix[2, :3]], [0, 0, 0, 1], atol=1e-6):
        raise SemlinkError(
            f"{entries.file}: {names[0]} must have rows that begin fx 0 cx, 0 fy cy and 0 0 1, with fx and fy above 0. "
            "It may be transposed, or not calibrated yet."
        )
    return matrix


def _rotation(entries: Entries, *names: str) -> Matrix:
    numbers = entries.numbers((9, 3), *names)
    matrix = numbers.reshape(3, 3) if len(numbers) == 9 else np.asarray(cv2.Rodrigues(numbers)[0], np.float64)
    return _checked_rotation(matrix, entries, names[0])


def _pose(entries: Entries, name: str) -> Matrix:
    pose = entries.numbers((16,), name).reshape(4, 4)
    _checked_rotation(pose[:3, :3], entries, name)
    if not np.allclose(pose[3], [0, 0, 0, 1]):
        raise SemlinkError(f"{entries.file}: the last row of {name} must be 0 0 0 1. It may be transposed.")
    return pose


def _checked_rotation(matrix: Matrix, entries: Entries, name: str) -> Matrix:
    if not np.allclose(matrix @ matrix.T, np.eye(3), atol=0.01) or np.linalg.det(matrix) < 0:
        raise SemlinkError(f"{entries.file}: {name} does not hold a rotation. Check it for a mistyped number.")
    return matrix


def _size(entries: Entries, *names: str, prefix: str = "") -> Size | None:
    whole = (*names, "resolution", "image_size", "size")
    sides = [(f"image_{side}", side, prefix + side) for side in ("width", "height")]
    if entries.has(*whole):
        width, height = entries.numbers((2,), *whole)
    elif entries.has(*sides[0], *sides[1]):
        width, height = (entries.numbers((1,), *side)[0] for side in sides)
    else:
        return None
    if min(width, height) < 1:
        raise SemlinkError(f"{entries.file} gives the size {width:g}x{height:g}. Write the one that it was made at.")
    return round(width), round(height)
