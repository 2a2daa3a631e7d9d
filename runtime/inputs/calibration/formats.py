"""One small reader for each calibration format, the fields that they share, and the table that chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ....common.errors import SemlinkError
from .entries import Entries, Matrix
from .rigs import Camera, Size, beside, inverse

_PINHOLE_MODELS = ("plumbbob", "rationalpolynomial", "radialtangential", "radtan", "brownconrady", "none")
_FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt8")
_MATRIX = ("K", "M", "camera_matrix", "mtx")
_DISTORTION = ("D", "distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist", "distortion")
_SIDES = (("1", "left", "l"), ("2", "right", "r"))
_ZED_MODES = {
    "2K": (2208, 1242),
    "FHD1200": (1920, 1200),
    "FHD": (1920, 1080),
    "HD": (1280, 720),
    "SVGA": (960, 600),
    "VGA": (672, 376),
}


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


class Views(NamedTuple):
    """What a file is read for."""

    numbers: Sequence[int]
    """The cameras as KITTI counts them, one or two."""
    size: Size | None
    """None until a picture has been seen."""


class Format(NamedTuple):
    name: str
    is_in: Callable[[Entries], bool]
    read: Callable[[Entries, Views], list[Camera]]
    unit_m: float | None
    """Its unit of length. OpenCV has none: it takes that of the chessboard."""


def _kitti_raw(entries: Entries, views: Views) -> list[Camera]:
    cameras = []
    for number in (f"{each:02d}" for each in views.numbers):
        projection = read_intrinsic(entries, 4, f"P_rect_{number}")
        camera = Camera(projection=projection, rectified_size=read_size(entries, f"S_rect_{number}"))
        if entries.has(f"K_{number}"):
            matrix, distortion = read_intrinsic(entries, 3, f"K_{number}"), entries.numbers((5,), f"D_{number}")
            size, rotation = read_size(entries, f"S_{number}"), read_rotation(entries, f"R_rect_{number}")
            camera = replace(camera, matrix=matrix, distortion=distortion, size=size, rotation=rotation)
        cameras.append(camera)
    return cameras


def _kitti_360(entries: Entries, views: Views) -> list[Camera]:
    """Its colour pair is cameras 0 and 1."""
    return _kitti_raw(entries, views._replace(numbers=[number % 2 for number in views.numbers]))


def _driving_stereo(entries: Entries, views: Views) -> list[Camera]:
    """Its files for half-size pictures leave Tx as at full size, so the baseline is taken from the cameras' places."""
    matrices = [read_intrinsic(entries, 4, f"P_rect_{number}")[:, :3] for number in (101, 103)]
    baseline = np.linalg.norm(entries.numbers((3,), "T_103") - entries.numbers((3,), "T_101"))
    return _rectified(entries, matrices, float(baseline), "S_rect_101")


def _kitti(entries: Entries, views: Views) -> list[Camera]:
    size = read_size(entries)
    return [Camera(projection=read_intrinsic(entries, 4, f"P{each}"), rectified_size=size) for each in views.numbers]


def _opencv(entries: Entries, views: Views) -> list[Camera]:
    return [_opencv_side(entries, side) for side in (0, 1)]


def _opencv_side(entries: Entries, side: int) -> Camera:
    size = read_size(entries, prefix=_SIDES[side][1])
    camera = Camera(size=size, rectified_size=size)
    if entries.has(*_sided(0, "P"), *_sided(1, "P")):
        camera = replace(camera, projection=read_intrinsic(entries, 4, *_sided(side, "P")))
    if not entries.has(*_sided(0, *_MATRIX), *_sided(1, *_MATRIX)):
        return camera
    camera = with_lens(camera, entries, read_intrinsic(entries, 3, *_sided(side, *_MATRIX)), _sided(side, *_DISTORTION))
    if camera.projection is not None and entries.has(*_sided(0, "R")):
        return replace(camera, rotation=read_rotation(entries, *_sided(side, "R")))
    to_right = rigid(read_rotation(entries, "R", "rotation"), entries.numbers((3,), "T", "translation"))
    return replace(camera, pose=inverse(to_right) if side else np.eye(4))


def _sided(side: int, *names: str) -> list[str]:
    return [joined for name in names for mark in _SIDES[side] for joined in (name + mark, mark + name)]


def _one_camera(entries: Entries, views: Views) -> list[Camera]:
    """ROS's file or message, EuRoC's sensor.yaml, a camera of Kalibr's, or OpenCV's file for one camera."""
    size = read_size(entries)
    camera = Camera(size=size, rectified_size=size)
    if entries.has("T_BS", "T_imu_cam"):
        camera = replace(camera, pose=read_pose(entries, "T_BS" if entries.has("T_BS") else "T_imu_cam"))
    elif entries.has("T_cam_imu"):
        camera = replace(camera, pose=inverse(read_pose(entries, "T_cam_imu")))
    if (model := entries.word("camera_model")) not in ("", "pinhole"):
        raise SemlinkError(f"{entries.file} has the camera_model {model}. Calibrate with the pinhole model.")
    if entries.has("intrinsics"):
        return [with_lens(camera, entries, pinhole(entries, *entries.numbers((4,), "intrinsics")), _DISTORTION)]
    if entries.has("projection_matrix", "projection", "P"):
        projection = read_intrinsic(entries, 4, "projection_matrix", "projection", "P")
        rotation = read_rotation(entries, "rectification_matrix", "rectification", "R")
        camera = replace(camera, projection=projection, rotation=rotation)
    return [with_lens(camera, entries, read_intrinsic(entries, 3, "camera_matrix", *_MATRIX), _DISTORTION)]


def _chain(entries: Entries, views: Views) -> list[Camera]:
    """Kalibr's cameras, or those of ROS's ost.txt."""
    sections = [entries.section(name) for name in ("cam0", "cam1") if entries.has(name)]
    cameras = [_one_camera(section, views)[0] for section in sections]
    if len(sections) == 2 and sections[1].has("T_cn_cnm1"):
        poses = np.eye(4), inverse(read_pose(sections[1], "T_cn_cnm1"))
        return [replace(camera, pose=pose) for camera, pose in zip(cameras, poses, strict=True)]
    return cameras


def _zed(entries: Entries, views: Views) -> list[Camera]:
    """The section for the views' size or, for views that were scaled, the largest that has their shape."""
    modes = {name: size for name, size in _ZED_MODES.items() if entries.has(f"LEFT_CAM_{name}")}
    width, height = views.size or (1, 1)
    mode = min(
        modes, key=lambda name: (modes[name] != views.size, abs(modes[name][1] * width / modes[name][0] - height) > 1)
    )
    stereo = entries.section("STEREO")
    turn = np.array([stereo.number(f"{name}_{mode}") for name in ("RX", "CV", "RZ")])
    shift = [-stereo.number("Baseline"), *(stereo.number(f"{name}_{mode}", name, default=0) for name in ("TY", "TZ"))]
    to_right = rigid(np.asarray(cv2.Rodrigues(turn)[0], np.float64), np.array(shift))
    cameras = []
    for side, pose in (("LEFT", np.eye(4)), ("RIGHT", inverse(to_right))):
        own = entries.section(f"{side}_CAM_{mode}")
        lens = entries.section(f"{side}_DISTO") if entries.has(f"{side}_DISTO") else own
        fisheye = lens.has("k4") and not lens.has("p1")
        names = ("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
        distortion = np.array([lens.number(name, default=0) for name in names])
        matrix = pinhole(own, *map(own.number, ("fx", "fy", "cx", "cy")))
        cameras.append(Camera(matrix, distortion, fisheye, modes[mode], pose))
    return cameras


def _depthai(entries: Entries, views: Views) -> list[Camera]:
    """Each camera has its pose relative to another, in a chain that ends at the rig's origin."""
    sockets = entries.section("cameraData")

    def pose_of(socket: int, steps_left: int = 8) -> Matrix:
        link = sockets.section(str(socket)).section("extrinsics")
        if (following := round(link.number("toCameraSocket"))) < 0:
            return np.eye(4)
        if not steps_left:
            raise SemlinkError(f"{entries.file}: its cameras' toCameraSocket lead in a circle.")
        shift = np.array([link.section("translation").number(axis) for axis in "xyz"])
        return pose_of(following, steps_left - 1) @ rigid(read_rotation(link, "rotationMatrix"), shift)

    cameras = []
    for name in ("leftCameraSocket", "rightCameraSocket"):
        own = sockets.section(str(socket := round(entries.section("stereoRectificationData").number(name))))
        matrix, size = read_intrinsic(own, 3, "intrinsicMatrix"), read_size(own)
        if size and views.size:
            # Its other modes are the sensor's picture scaled, and then cut about the middle.
            scale = np.divide(views.size, size).max()
            matrix[:2] *= scale
            matrix[:2, 2] -= (scale * np.array(size) - views.size) / 2
        fisheye = own.number("cameraType", default=0) == 1
        distortion = own.numbers((4, 5, 8, 12, 14), "distortionCoeff")[: 4 if fisheye else None]
        cameras.append(Camera(matrix, distortion, fisheye, views.size or size, pose_of(socket)))
    return cameras


def _middlebury(entries: Entries, views: Views) -> list[Camera]:
    matrices = [read_intrinsic(entries, 3, name) for name in ("cam0", "cam1")]
    return _rectified(entries, matrices, entries.number("baseline"))


def _cityscapes(entries: Entries, views: Views) -> list[Camera]:
    matrix = pinhole(entries, *map(entries.section("intrinsic").number, ("fx", "fy", "u0", "v0")))
    return _rectified(entries, [matrix, matrix], entries.section("extrinsic").number("baseline"))


def _rectified(entries: Entries, matrices: Sequence[Matrix], baseline: float, *size_names: str) -> list[Camera]:
    size = read_size(entries, *size_names)
    return [Camera(projection=beside(lens, side * baseline), rectified_size=size) for side, lens in enumerate(matrices)]


ONE_CAMERA = Format("ROS, EuRoC", lambda file: file.has(*_MATRIX, "intrinsics", "projection_matrix"), _one_camera, 1)
FORMATS = (
    ONE_CAMERA,
    Format("KITTI raw", lambda file: file.has("P_rect_02", "P_rect_03"), _kitti_raw, 1),
    Format("KITTI-360", lambda file: file.has("P_rect_00"), _kitti_360, 1),
    Format("DrivingStereo", lambda file: file.has("P_rect_101"), _driving_stereo, 1),
    Format("KITTI object", lambda file: file.has("P0", "P3") or (file.has("P2") and not file.has("P1")), _kitti, 1),
    Format("Middlebury", lambda file: file.has("cam0") and file.has("baseline", "doffs"), _middlebury, 1e-3),
    Format("Kalibr", lambda file: file.has("cam0"), _chain, 1),
    Format("ZED", lambda file: file.has(*(f"LEFT_CAM_{mode}" for mode in _ZED_MODES)), _zed, 1e-3),
    Format("DepthAI", lambda file: file.has("cameraData"), _depthai, 1e-2),
    Format("Cityscapes", lambda file: file.has("intrinsic") and file.has("extrinsic"), _cityscapes, 1),
    Format("OpenCV", lambda file: file.has(*_sided(0, *_MATRIX, "P")), _opencv, None),
)
"""The first that a file is in reads it."""
