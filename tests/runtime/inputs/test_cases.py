"""Files as recorders and data sets write them. Each shows an orange wall with f 150 and a baseline of 0.1 m."""

import cv2
import numpy as np
import pytest
from semlink.runtime import SemlinkError, open_source
from support import DATA

CASES = DATA.parent / "cases"
ORANGE = 153, 91, 45
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared/cases")
pytest.importorskip("rosbags", reason="needs the extra ros")


@pytest.fixture
def play(monkeypatch):
    def pairs(folder, names, **options):
        monkeypatch.chdir(CASES / folder)
        return list(open_source(names.split(), **options))

    return pairs


@pytest.mark.parametrize(
    ("folder", "names", "calib", "count", "is_calibrated"),
    [
        ("mcap-jpeg-rgb8", "rec.mcap", None, 3, False),
        ("mcap-roi", "rec.mcap", None, 3, True),
        ("mcap-tx-positive", "rec.mcap", None, 3, True),
        ("mcap-ros2-compressed-video", "rec.mcap", None, 3, False),
        ("mcap-nv12", "rec.mcap", None, 3, False),
        ("mcap-zstd", "messages.mcap", None, 3, False),
        ("mcap-no-baseline", "rec.mcap?baseline_m=0.1", None, 3, True),
        ("folder-tartanair", "P000", None, 3, False),
        ("folder-tartanair-v2", "P000", None, 3, False),
        ("folder-tartanair-v2", "P000/image_lcam_front P000/image_rcam_front", None, 3, False),
        ("folder-cityscapes", ".", None, 3, True),
        ("folder-cityscapes", "leftImg8bit/val/town rightImg8bit/val/town", None, 3, True),
        ("folder-cityscapes", "leftImg8bit/val/town rightImg8bit/val/town", "camera/val/town", 3, True),
        ("folder-middlebury", "scene", None, 1, True),
        ("folder-middlebury", "scene/im0.png scene/im1.png", None, 1, True),
        ("folder-drivingstereo", ".", None, 3, True),
        ("folder-drivingstereo", "left-image-half-size right-image-half-size", "calib.txt", 3, True),
    ],
)
def test_each_gives_the_wall_with_no_warning(play, caplog, folder, names, calib, count, is_calibrated):
    pairs = play(folder, names, calib=calib)
    assert (len(pairs), caplog.text) == (count, "")
    first = pairs[0]
    np.testing.assert_allclose(first.left.mean((0, 1)), ORANGE, atol=3)
    assert np.abs(first.left[:, 6:].astype(int) - first.right[:, :-6]).mean() < 6
    if is_calibrated:
        lens = np.array([[150, 0, 96], [0, 150, 64], [0, 0, 1]])
        np.testing.assert_allclose(first.calibration.left, np.c_[lens, [0, 0, 0]], atol=1e-6)
        np.testing.assert_allclose(first.calibration.right, np.c_[lens, [-15, 0, 0]], atol=1e-6)


def test_realsenses_own_recorder_is_read(play):
    assert len(play("bag-realsense-sdk", "rec.bag")) == 3


@pytest.mark.parametrize("mono", [False, True])
def test_rectified_pictures_that_are_called_raw_stay_as_they_are(play, mono):
    found, ignored = (play("bag-rectified-as-raw", "rec.bag", mono=mono, calib=calib)[0] for calib in (None, "none"))
    np.testing.assert_array_equal(found.left, ignored.left)
    assert (found.calibration.focal_px, ignored.calibration) == (150, None)


def test_bright_hlg_keeps_its_greys_apart_and_its_hues(play):
    colours = play("video-hlg-bright", "chart.mp4", mono=True)[0].left[32, 32::64]
    perceptual = np.array([[223] * 3, [188] * 3, [242, 172, 144], [249, 156, 55]], np.uint8)  # FFmpeg's mapping.
    ours, ffmpegs = cv2.cvtColor(np.array([colours, perceptual]), cv2.COLOR_RGB2HSV).astype(int)
    np.testing.assert_allclose(ours[:, 0], ffmpegs[:, 0], atol=2)
    np.testing.assert_allclose(colours[:2], perceptual[:2].astype(int), atol=12)
    assert colours[0, 0] - colours[1, 0] >= 15


def test_a_bare_stream_has_the_rate_of_its_header(play):
    assert play("video-raw-h264", "clip.h264", mono=True)[-1].time_s == pytest.approx(29 / 30)


@pytest.mark.parametrize(
    ("folder", "name", "advice"),
    [("mcap-zstd", "file.mcap.zstd", "decompress"), ("zed-svo2", "rec.svo2", "SVO_Export")],
)
def test_what_cannot_be_read_says_what_to_do(play, folder, name, advice):
    with pytest.raises(SemlinkError, match=advice):
        play(folder, name)
