"""GStreamer is the real one. No camera is at hand, so OpenCV's capture and NVIDIA's elements are doubles."""

import os
import shutil
import subprocess
import time

import cv2
import numpy as np
import PIL.Image
import pytest
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.inputs.cameras import feeds
from support import stereo_pair

LAUNCHER = shutil.which("gst-launch-1.0")
needs_gstreamer = pytest.mark.skipif(not LAUNCHER, reason="needs gst-launch-1.0, with the base and good plugins")
PAIR = stereo_pair(161, 97)
SIDE_BY_SIDE = np.hstack([PAIR.left, PAIR.right])


def first_views(*arguments):
    with open_source(*arguments) as source:
        pair = next(iter(source))
    return np.hstack([pair.left, pair.right])


@pytest.fixture
def usb_camera(monkeypatch):
    """It hangs upside down, and has one mode."""

    class Capture:
        released = False

        def __init__(self, device, api):
            assert (device, api) == ("/dev/video7", cv2.CAP_V4L2)
            Capture.asked = {}

        def get(self, name):
            return {
                cv2.CAP_PROP_FRAME_WIDTH: 322,
                cv2.CAP_PROP_FRAME_HEIGHT: 97,
                cv2.CAP_PROP_FPS: 30,
                cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"MJPG"),
                cv2.CAP_PROP_POS_MSEC: 1e3 * time.monotonic(),
            }[name]

        def grab(self):
            time.sleep(0.005)
            return True

        def retrieve(self):
            return True, SIDE_BY_SIDE[::-1, ::-1, ::-1].copy()

        def release(self):
            Capture.released = True

        def set(self, name, value):
            self.asked[name] = value

        def isOpened(self):  # noqa: N802
            return True

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(feeds, "_present_size", lambda device: (322, 97))
    return Capture


def test_a_side_by_side_usb_camera_is_turned_split_and_released(usb_camera):
    np.testing.assert_array_equal(first_views("/dev/video7?size=322x97,fps=30,format=mjpeg,rotate=180"), SIDE_BY_SIDE)
    assert usb_camera.released


def test_with_no_size_a_usb_camera_keeps_its_own_and_not_opencvs(usb_camera):
    first_views("/dev/video7")
    assert (usb_camera.asked[cv2.CAP_PROP_FRAME_WIDTH], usb_camera.asked[cv2.CAP_PROP_FRAME_HEIGHT]) == (322, 97)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("size=640x480", "offers 322x97"), ("format=YUYV", "no format YUYV"), ("fps=60", "offers 30")],
)
def test_a_mode_that_the_camera_lacks_is_refused(usb_camera, setting, cause):
    with pytest.raises(SemlinkError, match=cause):
        open_source(f"/dev/video7?{setting}")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("/dev/video999", "No such file"),
        ("/dev/null", "captures no video"),
        ("/dev/video999?size=big", "settings are like"),
        ("0", "A camera is /dev/video0"),
        ("ftp://127.0.0.1/a.mp4", "is not a source"),
        (["/dev/video999"] * 2, "given twice"),
        (["/dev/video999", "."], "One view is a camera"),
    ],
)
def test_a_wrong_camera_says_why(source, cause):
    with pytest.raises(SemlinkError, match=cause):
        open_source(source)


@needs_gstreamer
def test_a_pipeline_gives_its_exact_pixels_though_gstreamer_pads_their_rows(tmp_path):
    PIL.Image.fromarray(SIDE_BY_SIDE).save(path := tmp_path / "a b.png")
    pipeline = f"gst:filesrc location='{path}' ! pngdec ! imagefreeze is-live=true ! video/x-raw,framerate=60/1"
    np.testing.assert_array_equal(first_views(pipeline), SIDE_BY_SIDE)


@needs_gstreamer
def test_a_pipeline_that_ends_ends_the_source():
    with open_source("gst:videotestsrc is-live=true num-buffers=8", mono=True) as source:
        assert source.looped().live
        assert 1 <= len(list(source.looped())) <= 8


@needs_gstreamer
def test_a_wrong_pipeline_gives_gstreamers_reason():
    with pytest.raises(SemlinkError, match='no element "nonsense"'):
        open_source("gst:nonsense")


def launch_with(script, folder, monkeypatch):
    (folder / "gst-launch-1.0").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "gst-launch-1.0").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@needs_gstreamer
def test_a_csi_cameras_bt601_is_not_taken_for_bt709(tmp_path, monkeypatch):
    """Like NVIDIA's converter, the double gives BT.601 whatever it is asked for."""
    mode = "width=64,height=720,framerate=30/1"
    camera = (
        "videotestsrc is-live=true pattern=solid-color foreground-color=0xff28b43c "
        f"! video/x-raw,format=I420,{mode},colorimetry=bt601 ! capssetter replace=true caps=$asked,{mode}"
    )
    script = f"""asked=$(echo "$@" | grep -o 'video/x-raw,format=I420[^ ]*')
        exec {LAUNCHER} -q {camera} $(echo "$@" | sed 's/.*format=I420[^ ]*//')"""
    launch_with(script, tmp_path, monkeypatch)
    with open_source("csi://0", mono=True) as source:
        np.testing.assert_allclose(next(iter(source)).left[9, 9], (40, 180, 60), atol=3)


def test_a_csi_cameras_error_on_standard_output_is_passed_on(tmp_path, monkeypatch):
    launch_with("echo 'Error generated. execute:751 No cameras available'", tmp_path, monkeypatch)
    with pytest.raises(SemlinkError, match="No cameras available"):
        open_source("csi://0")


@pytest.fixture
def csi_doubles(tmp_path, monkeypatch):
    swaps = (
        "s/sensor-mode=2//; s/nvarguscamerasrc/videotestsrc is-live=true/; s/(memory:NVMM)//; s/nvvidconv/videoconvert/"
    )
    colours = "s/sensor-id=0/pattern=red/; s/sensor-id=1/pattern=blue/"
    launch_with(f'exec {LAUNCHER} $(echo "$@" | sed "{swaps}; {colours}")', tmp_path, monkeypatch)


@needs_gstreamer
def test_two_csi_cameras_get_their_sensors_and_mode(csi_doubles):
    views = first_views([f"csi://{sensor}?size=160x96,fps=50" for sensor in (0, 1)])
    assert views.shape == (96, 320, 3)
    np.testing.assert_allclose(views[0, [0, -1]], [[255, 0, 0], [0, 0, 255]], atol=4)


@needs_gstreamer
def test_a_csi_calibration_is_scaled_only_within_a_fixed_sensor_mode(csi_doubles, tmp_path):
    (calib := tmp_path / "a.yaml").write_text(
        "size: [320, 192]\nK: [200, 0, 160, 0, 200, 96, 0, 0, 1]\nD: [0, 0, 0, 0, 0]"
    )
    source = open_source("csi://0?size=160x96", mono=True, calib=calib)
    with source, pytest.raises(SemlinkError, match=r"made at 320x192.*mode=2"):
        next(source)
    with open_source("csi://0?size=160x96,mode=2", mono=True, calib=calib) as source:
        assert next(source).calibration.focal_px == 100


def test_a_csi_cameras_exposure_gain_and_white_balance_can_be_fixed(tmp_path, monkeypatch):
    launch_with(f'printf "%s\\n" "$@" > {tmp_path}/asked', tmp_path, monkeypatch)
    with pytest.raises(SemlinkError):
        open_source("csi://1?mode=4,exposure_ms=2.5,gain=2,white_balance=daylight")
    assert (tmp_path / "asked").read_text().splitlines()[2:8] == [
        "sensor-id=1",
        "sensor-mode=4",
        "exposuretimerange=2500000 2500000",
        "gainrange=2 2",
        "ispdigitalgainrange=1 1",
        "wbmode=5",
    ]


@needs_gstreamer
def test_a_full_size_pipeline_is_stopped_and_not_killed(monkeypatch):
    """One frame is far more than a pipe holds."""
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **more: processes.append(start(*given, **more)) or processes[-1]
    )
    monkeypatch.setattr(feeds, "_EXIT_S", 30)
    for _ in range(3):
        open_source("gst:videotestsrc is-live=true ! video/x-raw,width=1280,height=720", mono=True).close()
    assert [process.wait() for process in processes] == [0] * 3
