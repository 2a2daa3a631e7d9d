"""Which sources are live, and what their addresses ask for."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

from ....common.addresses import printable_address, split_url
from ....common.errors import SemlinkError
from ..names import exists
from .feeds import Mode, Shot, network_shots, v4l2_shots
from .gstreamer import csi_shots, pipeline_shots

_SETTING = re.compile(
    r"size=(?P<size>[1-9]\d{1,3}x[1-9]\d{1,3})|fps=(?P<fps>[1-9]\d{0,2})|format=(?P<format>[a-z0-9]{3,5})"
    r"|rotate=(?P<rotate>0|90|180|270)"
)


@dataclass(frozen=True)
class Feed:
    name: str
    """Safe to print."""
    connect: Callable[[Event], Generator[Shot, None, None]]
    """Yields until the event is set or the feed is over, and raises SemlinkError with the cause when it is lost."""


def live_feed(source: str, insecure: bool = False) -> Feed | None:
    """Return None for anything that names a file or a folder. `insecure` accepts any certificate."""
    if exists(source) and not Path(source).is_char_device():
        return None
    if source.lower().startswith("gst:"):
        return Feed("The GStreamer pipeline", partial(pipeline_shots, source[4:].lstrip("/")))
    scheme, rest = split_url(source)
    place, _, settings = rest.partition("?")
    if scheme in ("rtsp", "rtsps", "http", "https"):
        return Feed(printable_address(source), partial(network_shots, f"{scheme}://{rest}", insecure))
    if scheme == "csi" and place.isdecimal():
        return Feed(f"csi://{place}", partial(csi_shots, int(place), _mode(settings)))
    if scheme == "v4l2":
        place = "/" + place.lstrip("/")
    elif scheme:
        raise SemlinkError(
            f"{printable_address(source)} is not a source. "
            "Live ones are /dev/videoN, csi://N, rtsp://, http:// and gst:PIPELINE."
        )
    elif not (place.startswith(("/dev/video", "/dev/v4l/")) or (exists(place) and Path(place).is_char_device())):
        return None
    return Feed(place, partial(v4l2_shots, place, _mode(settings)))


def _mode(settings: str) -> Mode:
    given: dict[str, str] = {}
    for setting in filter(None, re.split("[,&]", settings)):
        if not (found := _SETTING.fullmatch(setting.strip().lower())):
            raise SemlinkError(
                f"A camera's settings are like ?size=2560x720,fps=30,format=MJPG,rotate=180; got {setting!r}."
            )
        given |= {name: value for name, value in found.groupdict().items() if value}
    width, _, height = given.get("size", "").partition("x")
    return Mode(
        (int(width), int(height)) if width else None,
        int(given["fps"]) if "fps" in given else None,
        given["format"].upper().replace("MJPEG", "MJPG") if "format" in given else None,
        int(given.get("rotate", 0)) // 90,
    )
