"""Cameras as their calibration files describe them, and how their views become rectified ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from ....common.errors import SemlinkError
from ...values.calibration import Calibration
from ...values.frames import Image
from .entries import Matrix

Size = tuple[int, int]
"""Width and height."""
_MOST_OFF_CENTRE = (0.08, 0.15)
"""How far a principal point strays in shares of the width and the height, where the size is the right one."""
_USUAL_OFF_CENTRE = 0.02
_LEAST_RESIZING, _MOST_RESHAPING = 0.02, 0.04


@dataclass(frozen=True, eq=False)
class Camera:
    """A file gives the raw lens (`matrix`), the rectified view (`projection`), or both."""

    matrix: Matrix | None = None
    distortion: Matrix = field(default_factory=lambda: np.zeros(4))
    fisheye: bool = False
    size: Size | None = None
    pose: Matrix | None = None
    """4x4, from the camera to the rig."""
    rotation: Matrix | None = None
    """From the raw view to the rectified one."""
    projection: Matrix | None = None
    rectified_size: Size | None = None


@dataclass(frozen=True, eq=False)
class Rectification:
    """For views of one size. Without `cameras` they are rectified already."""

    calibration: Calibration
    size: Size
    cameras: Sequence[Camera] = ()
    scaled_from: Size | None = None

    def views(self, raw: Sequence[Image]) -> Sequence[Image]:
        if not self.cameras:
            return raw
        return [
            np.asarray(cv2.remap(view, *maps, cv2.INTER_LINEAR), np.uint8)
            for view, maps in zip(raw, self._maps, strict=True)
        ]

    def points(self, raw: Sequence[Matrix]) -> Sequence[Matrix]:
        """Where each view's [count, 2] pixels end up."""
        if not self.cameras:
            return raw
        return [
            (cv2.fisheye if camera.fisheye else cv2).undistortPoints(
                pixels[:, None], camera.matrix, camera.distortion, R=camera.rotation, P=camera.projection
            )[:, 0]
            for pixels, camera in zip(raw, self.cameras, strict=True)
        ]

    @cached_property
    def _maps(self) -> list[tuple[Matrix, Matrix]]:
        return [
            (cv2.fisheye if camera.fisheye else cv2).initUndistortRectifyMap(
                camera.matrix, camera.distortion, camera.rotation, camera.projection, self.size, cv2.CV_16SC2
            )
            for camera in self.cameras
        ]


@dataclass(frozen=True, eq=False)
class Rig:
    """One camera, or a left and a right one, in metres."""

    name: str
    cameras: Sequence[Camera]
    right_first: bool = False
    """Whether the views are expected in the other order."""
    notes: Sequence[str] = ()
    """What was assumed in reading it, which its user should hear."""
    either_order: bool = False
    """The file put its second camera on the left. That was taken for a wrong sign, until the pictures say otherwise."""
    disparity_offset_px: float = 0.0
    """How much less disparity the rectified views show than the projections imply."""

    def reversed(self) -> "Rig":
        """The other reading of `either_order`: each lens stays with its view, and the two change sides."""
        left, right = (np.asarray(camera.projection) for camera in self.cameras)
        cameras = [
            replace(camera, projection=np.c_[own[:, :3], other[:, 3]])
            for camera, own, other in zip(self.cameras[::-1], (right, left), (left, right), strict=True)
        ]
        return replace(self, cameras=cameras, right_first=True, either_order=False)

    def takes_raw(self, size: Size) -> bool:
        """Whether views of this size are taken for raw. In KITTI's raw files, the two kinds differ in shape."""
        first = self.cameras[0]
        if first.size and first.rectified_size and not _same_shape(first.size, size):
            return not _same_shape(first.rectified_size, size)
        return first.matrix is not None

    def for_rectified(self, size: Size) -> Rectification:
        stated = self.cameras[0].rectified_size
        projections = [camera.projection for camera in self.cameras if camera.projection is not None]
        if not projections:
            raise SemlinkError(
                f"The views are rectified already, but {self.name} describes only the raw cameras. "
                "Give the raw views, or a file with the rectified projections (P1 and P2)."
            )
        scaling = self._scaling(stated, size)
        calibration = self._calibration(scaling @ projections[0], scaling @ projections[-1], scaling)
        return Rectification(calibration, size, scaled_from=None if stated == size else stated)

    def for_raw(self, size: Size) -> Rectification:
        first, out_size = self.cameras[0], size
        scaling = self._scaling(first.size, size)
        cameras = [
            replace(each, matrix=self._scaling(each.size, size) @ np.asarray(each.matrix)) for each in self.cameras
        ]
        if first.rotation is None or first.projection is None:
            cameras = _with_projections(cameras, size)
        else:
            cameras = [replace(each, projection=scaling @ np.asarray(each.projection)) for each in cameras]
            if first.rectified_size:
                width, height = np.rint(scaling.diagonal()[:2] * first.rectified_size)
                out_size = int(width), int(height)
        calibration = self._calibration(np.asarray(cameras[0].projection), np.asarray(cameras[-1].projection), scaling)
        moving = () if out_size == size and all(map(_is_ideal, cameras)) else cameras
        return Rectification(calibration, out_size, moving, None if first.size == size else first.size)

    def _calibration(self, left: Matrix, right: Matrix, scaling: Matrix) -> Calibration:
        """An offset of disparity is a shift of the right view's principal point, and travels as one."""
        shift_px = self.disparity_offset_px * scaling[0, 0]
        return Calibration(left, right + np.outer([shift_px, 0, 0], right[2]))

    def size_doubt(self, size: Size) -> str:
        """Where rectified views state no size, their principal point is all that shows a slight resizing."""
        first = self.cameras[0]
        is_unstated = first.matrix is None and first.rectified_size is None
        is_off = abs(self._centre()[0] / size[0] - 0.5) > _USUAL_OFF_CENTRE
        return f"{self._seems_made_for_others(size)} It is used unscaled." if is_unstated and is_off else ""

    def _centre(self) -> Matrix:
        known = [each.projection if each.matrix is None else each.matrix for each in self.cameras]
        return np.mean([np.asarray(matrix)[:2, 2] for matrix in known], axis=0)

    def _seems_made_for_others(self, size: Size) -> str:
        width, height = 2 * self._centre()
        return (
            f"{self.name} seems made for views of about {width:.0f}x{height:.0f}, not {size[0]}x{size[1]}. Give the "
            "size that it was made at: add image_width and image_height to the file, or put "
            "?image_width=W,image_height=H after its name."
        )

    def _scaling(self, stated: Size | None, size: Size) -> Matrix:
        """The 3x3 matrix from the file's pixels to those of views of `size`."""
        if stated is None:
            if (np.abs(self._centre() / size - 0.5) > _MOST_OFF_CENTRE).any():
                raise SemlinkError(self._seems_made_for_others(size))
            return np.eye(3)
        if not _same_shape(stated, size):
            raise SemlinkError(
                f"{self.name} was made at {stated[0]}x{stated[1]}, but the views are {size[0]}x{size[1]}, another "
                "shape. Give views that are neither cropped nor turned, or calibrate at their size."
            )
        x, y = np.divide(size, stated)
        # Pixels are counted from the centre of the first.
        return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def inverse(pose: Matrix) -> Matrix:
    return np.asarray(np.linalg.inv(pose), np.float64)


def beside(lens: Matrix, distance: float) -> Matrix:
    """The projection of a rectified camera that stands so far to the right of the origin."""
    return lens @ np.c_[np.eye(3), [-distance, 0, 0]]


def relative_pose(cameras: Sequence[Camera]) -> Matrix:
    """From the first camera to the last, which OpenCV calls R and T."""
    return inverse(np.asarray(cameras[-1].pose)) @ np.asarray(cameras[0].pose)


def _same_shape(stated: Size, size: Size) -> bool:
    """Resizing to multiples of 32, as for a network, changes both sides, and the shape a little."""
    x, y = np.divide(size, stated)
    is_resized = min(abs(x - 1), abs(y - 1)) > _LEAST_RESIZING and abs(x / y - 1) <= _MOST_RESHAPING
    return bool(is_resized or abs(stated[1] * x - size[1]) <= 1)


def _is_ideal(camera: Camera) -> bool:
    is_same = np.allclose(np.asarray(camera.projection)[:, :3] @ camera.rotation, np.asarray(camera.matrix), atol=1e-6)
    return is_same and not (camera.fisheye or camera.distortion.any())


def _with_projections(cameras: Sequence[Camera], size: Size) -> list[Camera]:
    """Turn the cameras to look the same way, through one lens that leaves no black border where that can be done."""
    matrices = [np.asarray(camera.matrix) for camera in cameras]
    distortions = [np.zeros(4) if camera.fisheye else camera.distortion for camera in cameras]
    if len(cameras) == 1:
        rotations, baseline_m = [np.eye(3)], 0.0
        lens = cv2.getOptimalNewCameraMatrix(matrices[0], distortions[0], size, 0)[0]
        # That one stretches the view to fill the frame. Zooming about the middle makes its pixels square again.
        x, y = lens.diagonal()[:2].max() / lens.diagonal()[:2]
        lens = np.array([[x, 0, (1 - x) * size[0] / 2], [0, y, (1 - y) * size[1] / 2], [0, 0, 1]]) @ lens
    else:
        pose = relative_pose(cameras)
        baseline_m = float(np.linalg.norm(pose[:3, 3]))
        found = cv2.stereoRectify(
            matrices[0], distortions[0], matrices[1], distortions[1], size, pose[:3, :3], pose[:3, 3:], alpha=0
        )
        rotations, lens = [np.asarray(rotation) for rotation in found[:2]], found[2][:, :3]
    focal_px = np.mean([matrix[1, 1] for matrix in matrices])
    if not any(map(np.any, distortions)) and np.allclose(rotations, np.eye(3)) and np.allclose(matrices, matrices[0]):
        lens = matrices[0]
    elif any(camera.fisheye for camera in cameras) or not 0.5 < lens[1, 1] / focal_px < 2:
        # No flat view holds all that a fisheye sees. This one keeps the middle as sharp as it was.
        lens = np.array([[focal_px, 0, (size[0] - 1) / 2], [0, focal_px, (size[1] - 1) / 2], [0, 0, 1]])
    return [
        replace(camera, rotation=rotation, projection=beside(np.asarray(lens, np.float64), side * baseline_m))
        for side, (camera, rotation) in enumerate(zip(cameras, rotations, strict=True))
    ]
