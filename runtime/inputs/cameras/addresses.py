"""Which sources are live, and what their addresses ask for."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

from ....common.addresses import printable_address, split_url
from ....common.errors import SemlinkError
from ...support.ros_node import ROS_SCHEME, topic_name
from ..calibration.files import CALIBRATION_SETTINGS
from ..names import check_settings, exists, parsed_settings, without_setting
from .feeds import WHITE_BALANCES, Mode, Shot, csi_shots, network_shots, pipeline_shots, v4l2_shots
from .ros import RosCamera

_SETTING = re.compile(
    r"size=(?P<size>[1-9]\d{1,3}x[1-9]\d{1,3})|fps=(?P<fps>[1-9]\d{0,2})|format=(?P<format>[a-z0-9]{3,5})"
    r"|rotate=(?P<rotate>0|90|180|270)|mode=(?P<mode>\d{1,2})"
    r"|exposure_ms=(?P<exposure_ms>\d{0,3}\.?\d{1,3})|gain=(?P<gain>[1-9]\d{0,2}(\.\d+)?)"
    rf"|white_balance=(?P<white_balance>{WHITE_BALANCES})"
)
_CSI_SETTINGS = ("mode", "exposure_ms", "gain", "white_balance")
_MODES_CROP = (
    "A CSI sensor's modes see different parts of the scene, so it cannot be scaled. Calibrate at this size, or fix "
    "the sensor mode that it was made in, with a setting like ?mode=2."
)


@dataclass(frozen=True)
class Feed:
    name: str
    """Safe to print."""
    connect: Callable[[Event], Generator[Shot, None, None]]
    """Yields until the event is set or the feed is over, and raises SemlinkError with the cause when it is lost."""
    runs_free: bool = False
    """Whether it is known to have no trigger in common with another."""
    why_not_scaled: str = ""
    """Why a calibration of another size cannot serve, if it cannot."""
    ros: RosCamera | None = None


def live_feed(source: str, insecure: bool = False) -> Feed | None:
    """Return None for anything that names a file or a folder. `insecure` accepts any certificate."""
    if exists(source) and not Path(source).is_char_device():
        return None
    if source.lower().startswith("gst:"):
        return Feed("The GStreamer pipeline", partial(pipeline_shots, source[4:].lstrip("/")))
    scheme, rest = split_url(source)
    place, _, settings = rest.partition("?")
    if scheme in ("rtsp", "rtsps", "http", "https"):
        url, certificate = without_setting(f"{scheme}://{rest}", "certificate")
        certificate = certificate or ("any" if insecure else None)
        return Feed(printable_address(source), partial(network_shots, url, certificate))
    if scheme == ROS_SCHEME:
        camera = RosCamera(topic_name(place), parsed_settings(settings))
        check_settings(camera.topic, camera.settings, *CALIBRATION_SETTINGS)
        return Feed(camera.topic, camera.shots, ros=camera)
    if scheme == "csi" and place.isdecimal():
        mode = _mode(settings, *_CSI_SETTINGS)
        why_not_scaled = "" if "mode" in mode.controls else _MODES_CROP
        return Feed(f"csi://{place}", partial(csi_shots, int(place), mode), True, why_not_scaled)
    if scheme == "v4l2":
        place = "/" + place.lstrip("/")
    elif scheme:
        raise SemlinkError(
            f"{printable_address(source)} is not a source. "
            "Live ones are /dev/videoN, csi://N, rtsp://, http://, ros2:/TOPIC and gst:PIPELINE."
        )
    elif not (place.startswith(("/dev/video", "/dev/v4l/")) or (exists(place) and Path(place).is_char_device())):
        return None
    return Feed(place, partial(v4l2_shots, place, _mode(settings, "format")))


def _mode(settings: str, *own: str) -> Mode:
    """`own` are the settings that this kind of camera has beside size, fps and rotate."""
    given: dict[str, str] = {}
    for setting in filter(None, re.split("[,&]", settings)):
        found = _SETTING.fullmatch(setting.strip().lower())
        if not found or found[0].partition("=")[0] not in ("size", "fps", "rotate", *own):
            like = "format=MJPG" if "format" in own else "mode=2,exposure_ms=8,gain=2,white_balance=daylight"
            raise SemlinkError(
                f"This camera's settings are like ?size=1280x720,fps=30,rotate=180,{like}; got {setting!r}."
            )
        given |= {name: value for name, value in found.groupdict().items() if value}
    width, _, height = given.get("size", "").partition("x")
    return Mode(
        (int(width), int(height)) if width else None,
        int(given["fps"]) if "fps" in given else None,
        given["format"].upper().replace("MJPEG", "MJPG") if "format" in given else None,
        int(given.get("rotate", 0)) // 90,
        {name: given[name] for name in _CSI_SETTINGS if name in given},
    )
