"""The lenses, rotations, poses and sizes that calibration formats share, each checked as it is read."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ....common.errors import SemlinkError
from .entries import Entries, Matrix
from .rigs import Camera, Size

_PINHOLE_MODELS = ("plumbbob", "rationalpolynomial", "radialtangential", "radtan", "brownconrady", "none")
_FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt8")


def pinhole(entries: Entries, fx: float, fy: float, cx: float, cy: float) -> Matrix:
    if min(fx, fy) <= 0:
        raise SemlinkError(f"{entries.file}: its two focal lengths must be above 0.")
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def rigid(rotation: Matrix, translation: Matrix) -> Matrix:
    return np.vstack([np.c_[rotation, translation], [0, 0, 0, 1]])


def with_lens(camera: Camera, entries: Entries, matrix: Matrix, distortion_names: Sequence[str]) -> Camera:
    flag = {"1": "fisheye", "true": "fisheye", "0": "plumbbob", "false": "plumbbob"}
    model = entries.word("distortion_model") or flag.get(entries.word("fisheye_model", "fisheye"), "")
    if model not in ("", *_PINHOLE_MODELS, *_FISHEYE_MODELS):
        raise SemlinkError(
            f"{entries.file} has the distortion_model {model}. Calibrate with plumb_bob (radial-tangential), "
            "rational_polynomial or equidistant."
        )
    fisheye = model in _FISHEYE_MODELS
    distortion = np.zeros(4) if model == "none" else entries.numbers((4, 5, 8, 12, 14), *distortion_names)
    if fisheye and distortion[4:].any():
        raise SemlinkError(f"{entries.file} gives a fisheye more than its four distortion coefficients.")
    if not model and len(distortion) == 4 and distortion.any():
        raise SemlinkError(
            f"{entries.file} has four distortion coefficients, which may be a fisheye's or an ordinary lens's. "
            "Add the line 'distortion_model: equidistant' or 'distortion_model: plumb_bob', or put "
            "?distortion_model=equidistant or ?distortion_model=plumb_bob after its name."
        )
    return replace(camera, matrix=matrix, distortion=distortion[: 4 if fisheye else None], fisheye=fisheye)


def read_intrinsic(entries: Entries, columns: int, *names: str) -> Matrix:
    matrix = entries.numbers((3 * columns,), *names).reshape(3, columns)
    if min(matrix.diagonal()[:2]) <= 0 or not np.allclose([matrix[1, 0], *matrix[2, :3]], [0, 0, 0, 1], atol=1e-6):
        raise SemlinkError(
            f"{entries.file}: {names[0]} must have rows that begin fx 0 cx, 0 fy cy and 0 0 1, with fx and fy above 0. "
            "It may be transposed, or not calibrated yet."
        )
    return matrix


def read_rotation(entries: Entries, *names: str) -> Matrix:
    numbers = entries.numbers((9, 3), *names)
    matrix = numbers.reshape(3, 3) if len(numbers) == 9 else np.asarray(cv2.Rodrigues(numbers)[0], np.float64)
    return _checked_rotation(matrix, entries, names[0])


def read_pose(entries: Entries, name: str) -> Matrix:
    pose = entries.numbers((16,), name).reshape(4, 4)
    _checked_rotation(pose[:3, :3], entries, name)
    if not np.allclose(pose[3], [0, 0, 0, 1]):
        raise SemlinkError(f"{entries.file}: the last row of {name} must be 0 0 0 1. It may be transposed.")
    return pose


def _checked_rotation(matrix: Matrix, entries: Entries, name: str) -> Matrix:
    if not np.allclose(matrix @ matrix.T, np.eye(3), atol=0.01) or np.linalg.det(matrix) < 0:
        raise SemlinkError(f"{entries.file}: {name} does not hold a rotation. Check it for a mistyped number.")
    return matrix


def read_size(entries: Entries, *names: str, prefix: str = "") -> Size | None:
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
