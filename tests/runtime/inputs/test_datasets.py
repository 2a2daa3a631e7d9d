import os
from pathlib import Path

import numpy as np
import pytest
from semlink.runtime import SemlinkError, StereoPair, open_source
from support import stereo_pairs, write_folder

PAIRS = stereo_pairs(4)
TIMES_S = [0, 0.05, 0.1, 0.22]


def projection(focal_px, shift_m):
    return f"{focal_px} 0 80 {-focal_px * shift_m} 0 {focal_px} 48 0 0 0 1 0"


def kitti_calibration(focal_px=100):
    return "".join(f"P{n}: {projection(focal_px, shift_m)}\n" for n, shift_m in enumerate((0, 0.5, -0.1, 0.3)))


def times_of(source):
    return pytest.approx([pair.time_s for pair in source])


def test_a_kitti_raw_drive_has_its_own_times_and_its_days_calibration(tmp_path):
    drive = write_folder(tmp_path / "drive_0001_sync", PAIRS, ("image_02/data", "image_03/data"))
    for name, skew_s in (("image_02", 0), ("image_03", 0.002)):
        lines = [f"2011-09-26 13:02:{25 + time_s + skew_s:.9f}\r\n" for time_s in TIMES_S]
        (drive / name / "timestamps.txt").write_text("".join(lines) + "\r\n")
    (tmp_path / "calib_cam_to_cam.txt").write_text(f"P_rect_02: {projection(99, 0)}\nP_rect_03: {projection(99, 0.5)}")
    source = open_source(drive)
    assert (times_of(source), source.fps, source.report()["skew_ms"]["max"]) == (TIMES_S, 20, 2)
    assert {pair.calibration.baseline_m for pair in source} == {0.5}
    assert times_of(open_source(drive, fps=2)) == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize(("names", "baseline_m"), [(("image_0", "image_1"), 0.5), (("image_2", "image_3"), 0.4)])
def test_kitti_odometry_gives_the_grey_and_the_colour_pair_their_own_projections(tmp_path, names, baseline_m):
    write_folder(tmp_path, PAIRS, names)
    (tmp_path / "times.txt").write_text("".join(f"{time_s:e}\n" for time_s in TIMES_S))
    (tmp_path / "calib.txt").write_text(kitti_calibration())
    source = open_source(tmp_path)
    assert times_of(source) == TIMES_S
    assert next(iter(source)).calibration.baseline_m == pytest.approx(baseline_m)


def test_kitti_object_frames_each_have_their_calibration(tmp_path, caplog):
    (write_folder(tmp_path, PAIRS, ("image_2", "image_3")) / "calib").mkdir()
    for number in (0, 1, 3):
        (tmp_path / f"calib/{number:06d}.txt").write_text(kitti_calibration(100 + number))
    assert [pair.calibration and pair.calibration.focal_px for pair in open_source(tmp_path)] == [100, 101, None, 103]
    assert "has no 000002.txt" in caplog.text


@pytest.mark.parametrize("row", [None, "{0},{0}.png\n", '"{0}";"{0}.png"\r\n'])
def test_euroc_pairs_by_time_and_leaves_out_a_frame_without_a_partner(tmp_path, caplog, row):
    write_folder(tmp_path / "mav0", PAIRS, ("cam0/data", "cam1/data"))
    (tmp_path / "mav0/cam1/data/000001.png").unlink()
    for side, folder in enumerate(sorted(tmp_path.glob("mav0/cam*"))):
        rows = "#timestamp [ns],filename\n"
        for path in sorted((folder / "data").iterdir()):
            time_ns = 1403715273262142976 + round(1e9 * TIMES_S[int(path.stem)]) + 1000 * side
            path.rename(path.with_stem(str(time_ns)))
            rows += (row or "").format(time_ns)
        if row:
            (folder / "data.csv").write_text(rows)
    source = open_source(tmp_path)
    np.testing.assert_array_equal(
        [(p.left, p.right) for p in source], [(p.left, p.right) for p in PAIRS[:1] + PAIRS[2:]]
    )
    assert (times_of(source), source.report()["unpaired"]) == ([0, 0.1, 0.22], 1)
    assert "left out" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\n0.1\n0,2\n0.3", "line 3"),
        ("0\n0.1", "2 times for 4 images"),
        ("0\n0.1\n0.1\n0.2", "no later"),
        ("0\n1e8\n2e8\n3e8", "another unit"),
    ],
)
def test_times_that_cannot_be_right_are_passed_over_aloud(source, caplog, text, cause):
    (source / "times.txt").write_text(text)
    assert times_of(open_source(source)) == [0, 0.1, 0.2, 0.3]
    assert cause in caplog.text


@pytest.mark.parametrize(("inside", "side"), [(".", "left"), ("left", "left"), ("right", "right")])
def test_one_camera_alone_is_both_views(source, inside, side):
    mono = open_source(source / inside, mono=True)
    assert (mono.mono, mono.live, mono.dropped) == (True, False, 0)
    for pair, original in zip(mono.looped(), PAIRS, strict=False):
        assert pair.right is pair.left
        np.testing.assert_array_equal(pair.left, getattr(original, side))


def test_one_view_or_two_must_be_what_was_asked_for(source, caplog):
    with pytest.raises(SemlinkError, match="add --mono"):
        open_source(source / "left")
    with pytest.raises(SemlinkError, match="Give one source"):
        open_source([source / "left", source / "right"], mono=True)
    list(open_source(source / "left/000000.png"))
    assert "looks like one" in caplog.text


def rectified(*numbers, shift_m):
    return "".join(f"P_rect_0{n}: {projection(150, side * shift_m)}\n" for side, n in enumerate(numbers))


KITTI_SETS = {
    "360": (
        "data_2d_raw/drive_0000",
        ("image_00/data_rect", "image_01/data_rect"),
        ("calibration/perspective.txt", rectified(0, 1, shift_m=0.4)),
    ),
    "2015": (
        "training",
        ("image_2", "image_3"),
        ("training/calib_cam_to_cam/000007.txt", rectified(2, 3, shift_m=0.4)),
    ),
    "tracking": ("training", ("image_02/0003", "image_03/0003"), ("training/calib/0003.txt", kitti_calibration(150))),
}


@pytest.mark.parametrize("name", KITTI_SETS)
def test_kittis_other_sets_open_from_their_root_their_drive_or_their_views(tmp_path, name):
    inner, views, (calibration, text) = KITTI_SETS[name]
    drive = write_folder(tmp_path / inner, PAIRS[:1], views)
    if name == "360":
        write_folder(drive, PAIRS[1:], ("image_02/data_rgb", "image_03/data_rgb"))
    for path in list(drive.rglob("*.png")) if name == "2015" else []:
        path.rename(path.with_stem("000007_10"))
    (tmp_path / calibration).parent.mkdir()
    (tmp_path / calibration).write_text(text)
    for source in (tmp_path, drive, [drive / view for view in views]):
        (pair,) = open_source(source)
        np.testing.assert_array_equal([pair.left, pair.right], [PAIRS[0].left, PAIRS[0].right])
        assert (pair.calibration.baseline_m, pair.calibration.focal_px) == pytest.approx((0.4, 150))
    (pair,) = open_source(tmp_path, mono=True)
    np.testing.assert_array_equal(pair.left, PAIRS[0].left)
    assert pair.calibration.focal_px == 150


def test_several_splits_or_sequences_are_listed(tmp_path):
    for split, sequence in (("training", "0000"), ("training", "0001"), ("testing", "0000")):
        write_folder(tmp_path / split, PAIRS[:1], (f"image_02/{sequence}", f"image_03/{sequence}"))
    with pytest.raises(SemlinkError, match=r"2 stereo folders.*testing.*training"):
        open_source(tmp_path)
    with pytest.raises(SemlinkError, match="2 sequences, from 0000 to 0001"):
        open_source(tmp_path / "training")


def test_a_cameras_number_in_the_names_is_not_a_frames(source):
    for side, camera in (("left", "cam0"), ("right", "cam2")):
        for path in list((source / side).iterdir()):
            path.rename(path.with_stem(f"{int(path.stem)}_{camera}"))
    np.testing.assert_array_equal([pair.right for pair in open_source(source)], [pair.right for pair in PAIRS])
    (source / "right/1_cam2.png").unlink()
    with pytest.raises(SemlinkError, match=r"1_cam0\.png has no right view"):
        open_source(source)


def test_each_views_folder_is_listed_once_and_no_image_is_touched(source, monkeypatch):
    touched = []
    for name in ("listdir", "scandir", "stat"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, *a, f=real, **k: touched.append((f.__name__, str(path))) or f(path, *a, **k)
        )
    assert open_source(source).frames == 4
    listed = [Path(path).name for call, path in touched if call != "stat"]
    assert (listed.count("left"), listed.count("right")) == (1, 1)
    assert not [path for _, path in touched if path.endswith(".png")]


MADE_AT = "?image_width=1242,image_height=375"


@pytest.mark.parametrize("size", [(1152, 352), (640, 192)])
def test_a_calibration_follows_resized_views_once_its_size_is_given(tmp_path, size):
    (pair,) = open_source(f"{kitti_object_folder(tmp_path, size)}{MADE_AT}")
    assert pair.calibration.left.diagonal()[:2] == pytest.approx(721.5377 * np.divide(size, (1242, 375)))
    assert pair.calibration.baseline_m == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("size", "focal_px", "warns"),
    [
        ((1242, 375), 721.5377, False),
        ((1224, 370), 721.5377, False),
        ((1152, 352), 721.5377, True),
        ((640, 192), None, True),
    ],
)
def test_a_calibration_with_no_size_is_judged_by_its_principal_point(tmp_path, caplog, size, focal_px, warns):
    (pair,) = open_source(kitti_object_folder(tmp_path, size))
    assert (pair.calibration and pair.calibration.focal_px) == focal_px
    assert ("seems made for views of about 1219x346" in caplog.text) == warns


def test_a_calibration_is_not_used_for_views_that_were_cropped(tmp_path, caplog):
    (pair,) = open_source(f"{kitti_object_folder(tmp_path, (1216, 352))}{MADE_AT}")
    assert pair.calibration is None
    assert "made at 1242x375, but the views are 1216x352" in caplog.text


def kitti_object_folder(folder, size):
    black = np.zeros((size[1], size[0], 3), np.uint8)
    (write_folder(folder, [StereoPair(black, black)], ("image_2", "image_3")) / "calib").mkdir()
    lines = [f"P{n}: 721.5377 0 609.6 {shift} 0 721.5377 172.9 0 0 0 1 0\n" for n, shift in ((2, 0), (3, -360.77))]
    (folder / "calib/000000.txt").write_text("".join(lines))
    return folder
