"""Raw views of known points go in, with their calibration in each format. Rows and depths must come out right."""

import json
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest
import yaml
from semlink.runtime import SemlinkError, open_source
from support import DATA, KITTI, needs_data, stereo_pair

FORMATS = DATA / "formats"
SIZE = (320, 240)
K = [np.array([[300.0, 0, 163], [0, 302, 117], [0, 0, 1]]), np.array([[306.0, 0, 155], [0, 305, 124], [0, 0, 1]])]
D = [np.array([-0.28, 0.07, 0.001, -0.002, 0]), np.array([-0.25, 0.05, -0.001, 0.001, 0])]
FISHEYE = [np.array([0.05, -0.02, 0.01, 0]), np.array([0.07, -0.01, 0, 0])]
R, T = cv2.Rodrigues(np.array([0.02, -0.03, 0.025]))[0], np.array([-0.12, 0.003, -0.002])
R1, R2, P1, P2 = cv2.stereoRectify(K[0], D[0], K[1], D[1], SIZE, R, T[:, None], alpha=0)[:4]
LEFT_TO_RIGHT = np.r_[np.c_[R, T], [[0, 0, 0, 1]]]
POINTS = np.array([[-0.3, -0.35, 1.5], [0.6, -0.2, 2.0], [0.05, 0.05, 1.0], [-0.5, 0.45, 2.5], [0.4, 0.33, 1.2]])
OPENCV = {"K1": K[0], "D1": D[0], "K2": K[1], "D2": D[1], "R": R, "T": T}


def raw_views(folder, size=SIZE, matrices=K, distortions=D, project=cv2.projectPoints):
    rows, columns = np.mgrid[: size[1], : size[0]]
    paths = [folder / "l.png", folder / "r.png"]
    for side, points in enumerate([POINTS, POINTS @ R.T + T]):
        pixels = project(points[:, None], np.zeros((3, 1)), np.zeros((3, 1)), matrices[side], distortions[side])[0]
        spots = sum(np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8) for x, y in pixels[:, 0])
        PIL.Image.fromarray((255 * spots).astype(np.uint8)).save(paths[side])
    return paths


def spots_in(view):
    """From the top down, which is the order of POINTS."""
    grey = view[..., 0].astype(float)
    count, labels = cv2.connectedComponents((grey > 10).astype(np.uint8))
    moments = [cv2.moments(grey * (labels == label)) for label in range(1, count)]
    return np.array(
        sorted([(each["m10"] / each["m00"], each["m01"] / each["m00"]) for each in moments], key=lambda xy: xy[1])
    )


def assert_rectified(source):
    (pair,) = source
    left, right, calibration = spots_in(pair.left), spots_in(pair.right), pair.calibration
    np.testing.assert_allclose(left[:, 1], right[:, 1], atol=0.15)
    found = cv2.triangulatePoints(calibration.left.copy(), calibration.right.copy(), left.T.copy(), right.T.copy())
    # Rectifying turns the left camera, which leaves each point's distance from it as it was.
    distances_m = np.linalg.norm(found[:3] / found[3], axis=0)
    np.testing.assert_allclose(distances_m, np.linalg.norm(POINTS, axis=1), rtol=0.01)


def opencv_file(path, values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in values.items():
        storage.write(name, value)
    storage.release()
    return path


def text_file(path, text):
    path.write_bytes(text.encode())
    return path


def kitti_text(values):
    return "".join(f"{name}: {' '.join(f'{x:e}' for x in np.ravel(value))}\n" for name, value in values.items())


def kitti_raw(folder):
    values = {}
    for side, number in enumerate(("02", "03")):
        own = {"S": SIZE, "K": K[side], "D": D[side], "S_rect": (310, 220), "R_rect": (R1, R2)[side]}
        values |= {f"{name}_{number}": value for name, value in (own | {"P_rect": (P1, P2)[side]}).items()}
    return text_file(folder / "calib_cam_to_cam.txt", "calib_time: 09-Jan-2012 13:57:47\n" + kitti_text(values))


def ros(folder):
    paths = []
    for side, name in enumerate(("left", "right")):
        matrices = {
            "camera_matrix": K[side],
            "distortion_coefficients": D[side],
            "rectification_matrix": (R1, R2)[side],
            "projection_matrix": (P1, P2)[side],
        }
        values = {key: {"data": matrix.ravel().tolist()} for key, matrix in matrices.items()}
        values |= {"image_width": SIZE[0], "image_height": SIZE[1], "distortion_model": "plumb_bob"}
        paths.append(text_file(folder / f"{name}.yaml", yaml.safe_dump(values)))
    return paths


def lens(side, model="radial-tangential", distortions=D):
    return {
        "intrinsics": K[side][[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
        "resolution": list(SIZE),
        "distortion_model": model,
        "distortion_coeffs": distortions[side][:4].tolist(),
    }


def euroc(folder):
    body = np.array([[0, -1, 0, 0.02], [1, 0, 0, -0.06], [0, 0, 1, 0.01], [0, 0, 0, 1]])
    return [
        text_file(folder / f"{side}.yaml", yaml.safe_dump(lens(side) | {"T_BS": {"data": pose.ravel().tolist()}}))
        for side, pose in enumerate([body, body @ np.linalg.inv(LEFT_TO_RIGHT)])
    ]


def kalibr(folder, *model):
    cameras = {"cam0": lens(0, *model), "cam1": lens(1, *model) | {"T_cn_cnm1": LEFT_TO_RIGHT.tolist()}}
    return text_file(folder / "camchain.yaml", yaml.safe_dump(cameras))


def kalibr_with_imu(folder, name, turned):
    imu_to_left = np.array([[0, -1, 0, 0.02], [1, 0, 0, -0.06], [0, 0, 1, 0.01], [0, 0, 0, 1]])
    poses = imu_to_left, LEFT_TO_RIGHT @ imu_to_left
    cameras = {f"cam{side}": lens(side) | {name: turned(pose).tolist()} for side, pose in enumerate(poses)}
    return text_file(folder / "camchain-imucam.yaml", yaml.safe_dump(cameras))


def ost_part(side):
    values = {
        "camera matrix": K[side],
        "distortion": [D[side]],
        "rectification": (R1, R2)[side],
        "projection": (P1, P2)[side],
    }
    blocks = "".join(
        f"{name}\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows) + "\n" for name, rows in values.items()
    )
    return (
        f"# oST version 5.0 parameters\n\n\n[image]\n\nwidth\n320\n\nheight\n240\n\n[narrow_stereo/{side}]\n\n{blocks}"
    )


def orb_slam(folder):
    text = "%YAML:1.0\n"
    for side, prefix in enumerate(("LEFT", "RIGHT")):
        text += f"{prefix}.width: 320\n{prefix}.height: 240\n"
        for name, matrix in {"K": K[side], "D": D[side], "R": (R1, R2)[side], "P": (P1, P2)[side]}.items():
            text += f"{prefix}.{name}: !!opencv-matrix\n   dt: d\n   data:{matrix.ravel().tolist()}\n"
    return text_file(folder / "a.yaml", text)


def depthai(folder):
    """The left camera is tied to the right by way of the colour one, in centimetres."""
    to_colour = np.r_[np.c_[cv2.Rodrigues(np.array([0.01, 0, -0.02]))[0], [-0.05, 0.01, 0]], [[0, 0, 0, 1]]]
    links = {1: (0, to_colour), 0: (2, LEFT_TO_RIGHT @ np.linalg.inv(to_colour)), 2: (-1, np.eye(4))}
    cameras = []
    for socket, (following, pose) in links.items():
        shift = dict(zip("xyz", 100 * pose[:3, 3], strict=True))
        # At twice the views' size, and with 40 more rows that their mode cuts off.
        matrix = np.array([[2, 0, 0], [0, 2, 20], [0, 0, 1]]) @ K[socket // 2]
        own = {"width": 640, "height": 520, "intrinsicMatrix": matrix.tolist(), "cameraType": 0}
        own["distortionCoeff"] = [*D[socket // 2], *[0] * 9]
        own["extrinsics"] = {"rotationMatrix": pose[:3, :3].tolist(), "translation": shift, "toCameraSocket": following}
        cameras.append([socket, own])
    sockets = {"leftCameraSocket": 1, "rightCameraSocket": 2}
    return text_file(
        folder / "a.json", json.dumps({"cameraData": cameras, "stereoRectificationData": sockets}, indent=4)
    )


def numpy_archive(folder):
    names = {"mtxL": K[0], "distL": D[0][None], "mtxR": K[1], "distR": D[1][None], "R": R, "T": T[:, None]}
    np.savez(folder / "a.npz", **names, map_x=np.zeros((600, 600)), notes=np.array([{}], object))
    return folder / "a.npz"


WRITERS = {
    "OpenCV YAML": lambda folder: opencv_file(folder / "a.yml", OPENCV),
    "OpenCV XML": lambda folder: opencv_file(folder / "a.xml", OPENCV),
    "OpenCV JSON": lambda folder: opencv_file(folder / "a.json", OPENCV),
    "OpenCV's sample": lambda folder: [
        opencv_file(folder / "intrinsics.yml", {"M1": K[0], "D1": D[0], "M2": K[1], "D2": D[1]}),
        opencv_file(folder / "extrinsics.yml", {"R": R, "T": T, "R1": R1, "R2": R2, "P1": P1, "P2": P2}),
    ],
    "millimetres": lambda folder: opencv_file(folder / "a.yml", OPENCV | {"T": 1000 * T}),
    "squares": lambda folder: opencv_file(folder / "a.yml", OPENCV | {"T": 40 * T, "baseline_m": 0.12}),
    "plain JSON": lambda folder: text_file(folder / "a.json", json.dumps({k: v.tolist() for k, v in OPENCV.items()})),
    "typed on Windows": lambda folder: text_file(
        folder / "A.TXT", "\ufeff" + kitti_text(OPENCV).lower().replace(": ", ":\t").replace("\n", " \r\n\r\n")
    ),
    "KITTI raw": kitti_raw,
    "ROS": ros,
    "ROS, right first": lambda folder: ros(folder)[::-1],
    "EuRoC": euroc,
    "Kalibr": kalibr,
    "Kalibr, from the IMU": lambda folder: kalibr_with_imu(folder, "T_cam_imu", np.array),
    "Kalibr, to the IMU": lambda folder: kalibr_with_imu(folder, "T_imu_cam", np.linalg.inv),
    "ROS's ost.txt": lambda folder: text_file(folder / "ost.txt", ost_part(0) + ost_part(1)),
    "ROS's .ini": lambda folder: [text_file(folder / f"{side}.ini", ost_part(side)) for side in (0, 1)],
    "ORB-SLAM": orb_slam,
    "DepthAI": depthai,
    "NumPy": numpy_archive,
    "a baseline after the name": lambda folder: (
        f"{opencv_file(folder / 'a.yml', OPENCV | {'T': 18 * T})}?baseline_m=0.12"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_puts_points_on_one_row_and_at_their_distance(tmp_path, name):
    views = raw_views(tmp_path)
    (raw,) = open_source(views)
    assert np.abs(spots_in(raw.left) - spots_in(raw.right))[:, 1].max() > 3
    assert_rectified(open_source(views, calib=WRITERS[name](tmp_path)))


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_zeds_file_is_read_in_the_section_for_the_views_size(tmp_path, fisheye):
    matrices = [matrix + np.array([[0, 0, 176], [0, 0, 68], [0, 0, 0]]) for matrix in K]
    names, distortions = (("k1", "k2", "k3", "k4"), FISHEYE) if fisheye else (("k1", "k2", "p1", "p2", "k3"), D)
    sections = {"STEREO": {"Baseline": -1e3 * T[0], "TY": 1e3 * T[1], "TZ": 1e3 * T[2]}}
    for mode, scale in (("HD", 2), ("VGA", 1)):
        sections["STEREO"] |= zip(
            (f"RX_{mode}", f"CV_{mode}", f"RZ_{mode}"), scale * cv2.Rodrigues(R)[0][:, 0], strict=True
        )
        for side, name in enumerate(("LEFT", "RIGHT")):
            values = *(scale * matrices[side][[0, 1, 0, 1], [0, 1, 2, 2]]), *distortions[side]
            sections[f"{name}_CAM_{mode}"] = dict(zip(("fx", "fy", "cx", "cy", *names), values, strict=True))
    text = "".join(f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in own.items()) for name, own in sections.items())
    views = raw_views(tmp_path, (672, 376), matrices, distortions, (cv2.fisheye if fisheye else cv2).projectPoints)
    assert_rectified(open_source(views, calib=text_file(tmp_path / "SN1.conf", text)))


@pytest.mark.parametrize(
    ("text", "right_cx"),
    [
        (
            "cam0=[150 0 78; 0 150 48; 0 0 1]\ncam1=[150 0 83; 0 150 48; 0 0 1]\n"
            "doffs=5\nbaseline=15\nwidth=160\nheight=96",
            83,
        ),
        (json.dumps({"extrinsic": {"baseline": 0.015}, "intrinsic": {"fx": 150, "fy": 150, "u0": 78, "v0": 48}}), 78),
    ],
    ids=["Middlebury", "Cityscapes"],
)
def test_a_rectified_sets_file_has_its_own_unit(tmp_path, source, caplog, text, right_cx):
    found = next(iter(open_source(source, calib=text_file(tmp_path / "a.txt", text)))).calibration
    assert (found.baseline_m, found.focal_px, found.left[0, 2], found.right[0, 2]) == pytest.approx(
        (0.015, 150, 78, right_cx)
    )
    assert caplog.text == ""


def test_a_fisheyes_fifth_coefficient_is_padding(tmp_path):
    views = raw_views(tmp_path, distortions=FISHEYE, project=cv2.fisheye.projectPoints)
    cameras = yaml.safe_load((path := kalibr(tmp_path, "equidistant", FISHEYE)).read_text())
    cameras["cam0"]["distortion_coeffs"].append(0.0)
    assert_rectified(open_source(views, calib=text_file(path, yaml.safe_dump(cameras))))
    cameras["cam1"]["distortion_coeffs"].append(0.1)
    with pytest.raises(SemlinkError, match="more than its four"):
        open_source(views, calib=text_file(path, yaml.safe_dump(cameras)))


def test_fisheyes_are_rectified(tmp_path):
    views = raw_views(tmp_path, distortions=FISHEYE, project=cv2.fisheye.projectPoints)
    assert_rectified(open_source(views, calib=kalibr(tmp_path, "equidistant", FISHEYE)))


@pytest.mark.parametrize("write", [ros, euroc])
def test_calibration_is_scaled_to_another_size_of_its_shape(tmp_path, caplog, write):
    doubled = [np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ matrix for matrix in K]
    assert_rectified(open_source(raw_views(tmp_path, (640, 480), doubled), calib=write(tmp_path)))
    assert "made at 320x240, and is scaled" in caplog.text


def test_one_camera_is_undistorted_and_keeps_square_pixels(tmp_path):
    (pair,) = open_source(raw_views(tmp_path)[0], calib=euroc(tmp_path)[0], mono=True)
    projection = pair.calibration.left
    assert (pair.right is pair.left, pair.calibration.baseline_m) == (True, 0)
    assert projection[0, 0] == pytest.approx(projection[1, 1])
    np.testing.assert_allclose(spots_in(pair.left), (POINTS / POINTS[:, 2:]) @ projection[:2, :3].T, atol=0.15)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"D2": None}, "lacks D2"),
        ({"K1": K[0].T}, "may be transposed"),
        ({"K1": K[0][:2]}, "K1 must be 9 finite numbers"),
        ({"T": T * np.nan}, "T must be 3 finite numbers"),
        ({"R": 1.1 * R}, "does not hold a rotation"),
        ({"T": 0 * T}, "how far apart"),
        ({"T": T[[1, 0, 2]]}, "must be side by side"),
        ({"T": 100 * T}, "in a unit that it does not state"),
        ({"T": 18 * T}, "in a unit that it does not state"),
        ({"D1": D[0][:4], "D2": D[1][:4]}, "may be a fisheye's"),
        ({"image_width": 320, "image_height": 180}, "made at 320x180, but the views are 320x240"),
        ({"K1": K[0] * [[2], [2], [1]], "K2": K[1] * [[2], [2], [1]]}, "seems made for views of about 636x482"),
    ],
)
def test_a_faulty_calibration_names_its_fault(tmp_path, changes, cause):
    values = {name: value for name, value in (OPENCV | changes).items() if value is not None}
    with pytest.raises(SemlinkError, match=rf"a\.txt.*{cause}"):
        list(open_source(raw_views(tmp_path), calib=text_file(tmp_path / "a.txt", kitti_text(values))))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a calibration file"),
        ("colour: blue", "holds no calibration"),
        ("K1: [1, 2\nK2: 3", "line 2"),
        ("K1:\n\trows: 3\n  cols: 3", "line 3.*not tabs"),
        ("<opencv_storage><K1>", "cannot be read"),
        ("\x00\x01", "plain text"),
        (kitti_text(OPENCV) + "T: 1 0 0", "T is given twice"),
        (kitti_text(OPENCV).replace(".", ","), "points for decimals"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=range(9),
)
def test_a_foreign_file_is_refused_before_any_frame(tmp_path, source, text, cause):
    with pytest.raises(SemlinkError, match=cause):
        open_source(source, calib=text_file(tmp_path / "a.yml", text))


def test_one_cameras_file_is_not_enough_for_two(tmp_path, source):
    with pytest.raises(SemlinkError, match="describes one camera"):
        open_source(source, calib=ros(tmp_path)[0])


def test_a_fault_in_calibration_that_nobody_asked_for_is_only_a_warning(source, caplog):
    (source / "calib.txt").write_text("colour: blue")
    assert [pair.calibration for pair in open_source(source)] == [None] * 4
    assert caplog.text.count("without calibration") == 1


@pytest.fixture
def rectified_views(tmp_path):
    pair = stereo_pair(*SIZE)
    for name, view in (("l.png", pair.left), ("r.png", pair.right)):
        PIL.Image.fromarray(view).save(tmp_path / name)
    return [tmp_path / "l.png", tmp_path / "r.png"]


def test_rectified_views_are_not_rectified_again(tmp_path, rectified_views, caplog):
    (pair,) = open_source(rectified_views, calib=ros(tmp_path))
    np.testing.assert_array_equal(pair.left, stereo_pair(*SIZE).left)
    np.testing.assert_allclose(pair.calibration.right, P2)
    assert "rectified already" in caplog.text
    with pytest.raises(SemlinkError, match="describes only the raw cameras"):
        list(open_source(rectified_views, calib=euroc(tmp_path)))


def test_views_in_the_wrong_order_are_swapped(tmp_path, rectified_views, caplog):
    calib = text_file(tmp_path / "a.txt", kitti_text({"P2": P1, "P3": P2}))
    (pair,) = open_source(rectified_views[::-1], calib=calib)
    np.testing.assert_array_equal(pair.left, stereo_pair(*SIZE).left)
    assert "swapped" in caplog.text


def test_a_calibration_that_is_far_off_gives_no_depth(tmp_path, rectified_views, caplog):
    PIL.Image.fromarray(np.roll(stereo_pair(*SIZE).right, 9, 0)).save(rectified_views[1])
    (pair,) = open_source(rectified_views, calib=text_file(tmp_path / "a.txt", kitti_text({"P2": P1, "P3": P2})))
    assert pair.calibration is None
    assert "does not fit" in caplog.text


@pytest.mark.parametrize("angle", [0.3, 0.7, 1.2])
def test_a_chessboard_raises_no_false_alarm(tmp_path, caplog, angle):
    rows, columns = np.mgrid[-240:240, -320:320] / 44
    views, noise = [tmp_path / "l.png", tmp_path / "r.png"], np.random.default_rng(0)
    for side, path in enumerate(views):
        turned = (columns + 0.87 * side + 1j * rows) * np.exp(1j * angle)
        squares = 30 + 180 * ((np.floor(turned.real) + np.floor(turned.imag)) % 2)
        grey = cv2.resize(squares, SIZE, interpolation=cv2.INTER_AREA) + noise.normal(0, 4, SIZE[::-1])
        PIL.Image.fromarray(grey.astype(np.uint8)).save(path)
    (pair,) = open_source(views, calib=text_file(tmp_path / "a.txt", kitti_text({"P2": P1, "P3": P2})))
    assert (pair.calibration.baseline_m, caplog.text) == (pytest.approx(0.12, abs=1e-3), "")


def rows_apart_px(pair):
    """By SIFT, which shares nothing with the product's own check."""
    (left, left_marks), (right, right_marks) = (
        cv2.SIFT.create(500).detectAndCompute(view, None) for view in (pair.left, pair.right)
    )
    matches = cv2.BFMatcher(crossCheck=True).match(left_marks, right_marks)
    return np.median([abs(left[match.queryIdx].pt[1] - right[match.trainIdx].pt[1]) for match in matches])


@needs_data
def test_eurocs_real_views_land_on_one_row(caplog):
    source = open_source(FORMATS / "euroc")
    pair = next(iter(source))
    (raw,) = open_source([min((FORMATS / "euroc/mav0" / name / "data").iterdir()) for name in ("cam0", "cam1")])
    assert rows_apart_px(pair) < 0.3 < 10 < rows_apart_px(raw)
    assert (source.fps, pair.calibration.baseline_m, caplog.text) == (20, pytest.approx(0.110, abs=1e-3), "")


@needs_data
def test_another_rigs_calibration_is_noticed(caplog):
    next(iter(open_source(FORMATS / "euroc", calib=FORMATS / "opencv/amrl_jackal_webcam_stereo.yml")))
    assert "does not fit these views" in caplog.text


@needs_data
@pytest.mark.parametrize(
    ("names", "size", "baseline_m"),
    [
        (["opencv/amrl_jackal_webcam_stereo.yml"], (640, 360), 0.0941),
        (["opencv/kitti_2011_09_26.yml"], (1392, 512), 0.5372),
        (["opencv/custom.yml"], (640, 480), 0.0299),
        (["ros/left.yaml", "ros/right.yaml"], (640, 480), 0.0634),
        (["../kitti/clip/calib_cam_to_cam.txt"], (1392, 512), 0.5327),
    ],
)
def test_other_peoples_files_give_their_baselines(tmp_path, names, size, baseline_m):
    PIL.Image.new("L", (2 * size[0], size[1])).save(tmp_path / "both.bmp")
    (pair,) = open_source(tmp_path / "both.bmp", calib=[FORMATS / name for name in names])
    assert pair.calibration.baseline_m == pytest.approx(baseline_m, abs=1e-4)


@needs_data
@pytest.mark.parametrize(("name", "left"), [("clip", "image_02/data"), ("val", "image_2")])
def test_kitti_brings_its_calibration_and_its_pixels_are_untouched(caplog, name, left):
    pair = next(iter(open_source(KITTI / name)))
    np.testing.assert_array_equal(pair.left, PIL.Image.open(min((KITTI / name / left).iterdir())))
    assert (pair.calibration.focal_px, pair.calibration.baseline_m) == pytest.approx((721.5377, 0.5327), abs=1e-4)
    assert caplog.text == ""


def test_calibration_beside_the_views_is_found(tmp_path):
    for name, view in zip(("left", "right"), raw_views(tmp_path), strict=True):
        (tmp_path / name).mkdir()
        shutil.move(view, tmp_path / name / "0.png")
    ros(tmp_path)
    assert_rectified(open_source(tmp_path))
