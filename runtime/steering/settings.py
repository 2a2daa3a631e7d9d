"""What may be changed while a link runs, and how the two ends tell each other. A setting is data, and names nothing."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ...common.errors import SemlinkError
from ..detection.classes import ClassChoice, choose_classes
from ..stream.budget import check_budget, parse_bitrate
from ..values.frames import MAX_CAMERAS, MAX_SIDE_PX, MAX_WEIGHT, MIN_WEIGHT, Box, parse_size

SETTINGS, STATE, STILL = "semlink.settings", "semlink.state", "semlink.still"
MAX_REGIONS = 32
_MAX_JSON_BYTES = 2**20

Changes = dict[tuple[str | None, str], Any]
"""Checked values by camera and setting. The link's own have no camera. None gives a setting back to the transmitter."""
BITRATE = None, "bitrate"


@dataclass(frozen=True)
class CameraSettings:
    weight: float = 1.0
    """How much its pictures matter, beside other cameras'."""
    regions: Sequence[Box] = ()
    classes: ClassChoice | None = None
    size: tuple[int, int] | None = None
    """The largest at which a view is coded."""
    paused: bool = False


class CameraState(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    weight: float
    regions: list[list[float]]
    classes: dict[str, float]
    size: tuple[int, int] | None
    paused: bool
    known_classes: list[str]
    source_size: tuple[int, int] | None
    """None until it has given a frame."""
    mono: bool


class State(BaseModel):
    """What a transmitter says of itself."""

    model_config = ConfigDict(allow_inf_nan=False)

    steerable: bool = False
    bitrate: float | None = None
    bitrate_limit: float | None = None
    least_bitrate: float = 0.0
    cameras: dict[str, CameraState] = Field(default={}, max_length=MAX_CAMERAS)
    revision: int | None = None
    """That of the latest settings that came from the receiver."""
    refusal: str | None = None
    """Why those were not used."""

    def public(self) -> dict[str, Any]:
        """As JSON, without what only the two ends need."""
        return self.model_dump(mode="json", exclude={"revision", "refusal"})

    def check_steerable(self) -> None:
        if not self.steerable:
            raise SemlinkError("The transmitter refuses all steering. Start it without --no-steering.")

    def camera(self, name: str) -> CameraState:
        if name not in self.cameras:
            known = ", ".join(map(repr, self.cameras))
            raise SemlinkError(f"The transmitter has no camera {name!r:.80}. Its cameras are {known}.")
        return self.cameras[name]

    def check(self, changes: Changes) -> None:
        """Refuse what it cannot do."""
        for (name, key), value in changes.items():
            if name is None:
                limit, least = self.bitrate_limit, self.least_bitrate
                if value is not None and limit and value > limit:
                    raise SemlinkError(f"The transmitter's limit is {limit:.0f} bits a second; got {value:.0f}.")
                if value is not None and value < least:
                    raise SemlinkError(f"The transmitter needs {least:.0f} bits a second; got {value:.0f}.")
                continue
            camera = self.camera(name)
            if key == "classes" and value is not None:
                if not camera.known_classes:
                    raise SemlinkError("Classes need a detector, and the transmitter has none.")
                choose_classes(camera.known_classes, value)
            if key == "regions" and value and (size := camera.source_size):
                for region in (each for each in value if not each.on_pixels(*size)):
                    raise SemlinkError(f"The region {region.corners} lies outside a view of {size[0]}x{size[1]}.")


def parse_number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return float("nan")


def _bitrate(value: object) -> float:
    bitrate = parse_bitrate(str(value))
    check_budget(None, bitrate)
    return bitrate


def _weight(value: object) -> float:
    if not MIN_WEIGHT <= (weight := parse_number(value)) <= MAX_WEIGHT:
        raise SemlinkError(f"A weight must be a number from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}; got {value!r:.80}.")
    return weight


def parse_region(value: object) -> Box:
    """Takes a box, or its corners and perhaps its weight, listed or with commas between."""
    if isinstance(value, Box):
        return value
    parts = value.split(",") if isinstance(value, str) else value
    corners = list(map(parse_number, parts[:4])) if isinstance(parts, list | tuple) and len(parts) in (4, 5) else []
    if not (corners and all(abs(each) <= 16 * MAX_SIDE_PX for each in corners)):
        raise SemlinkError(f"A region is four numbers, X0,Y0,X1,Y1, and perhaps a weight; got {value!r:.80}.")
    if max(corners) <= 1:
        raise SemlinkError(f"A region is in pixels, not in fractions of the view; got {value!r:.80}.")
    assert isinstance(parts, list | tuple)
    x0, y0, x1, y1 = corners
    return Box(x0, y0, x1, y1, weight=_weight(parts[4]) if len(parts) == 5 else 1.0)


def _regions(value: object) -> tuple[Box, ...]:
    if not (isinstance(value, list | tuple) and len(value) <= MAX_REGIONS):
        raise SemlinkError(f"The regions are a list of {MAX_REGIONS} at most, such as [[0, 300, 640, 480]].")
    return tuple(map(parse_region, value))


def _classes(value: object) -> object:
    names = [value] if isinstance(value, str) else value
    is_named = isinstance(names, Mapping | list | tuple) and all(isinstance(name, str) for name in names)
    if not is_named:
        raise SemlinkError(f'The classes are text such as "person:4,vehicle", or a mapping; got {value!r:.80}.')
    return {name: _weight(weight) for name, weight in value.items()} if isinstance(value, Mapping) else value


def _paused(value: object) -> bool:
    if not isinstance(value, bool):
        raise SemlinkError(f"paused must be true or false; got {value!r:.80}.")
    return value


CAMERA_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "weight": _weight,
    "regions": _regions,
    "classes": _classes,
    "size": parse_size,
    "paused": _paused,
}
"""What checks each."""


def parse_changes(patch: object) -> Changes:
    """Takes {"bitrate": ..., "cameras": {NAME: {...}}}. An unnamed camera's settings may stand at the top."""
    top = _known(patch, ("bitrate", "cameras", *CAMERA_SETTINGS))
    cameras = top.get("cameras", {})
    if not (isinstance(cameras, Mapping) and len(cameras) <= MAX_CAMERAS and all(isinstance(n, str) for n in cameras)):
        raise SemlinkError(f"cameras must map each name to its settings, for {MAX_CAMERAS} at most.")
    given: Changes = {("", key): value for key, value in top.items() if key in CAMERA_SETTINGS}
    for name, own in cameras.items():
        given |= {(name, key): value for key, value in _known(own, tuple(CAMERA_SETTINGS)).items()}
    changes = {place: None if value is None else CAMERA_SETTINGS[place[1]](value) for place, value in given.items()}
    if "bitrate" in top:
        changes[BITRATE] = None if top["bitrate"] is None else _bitrate(top["bitrate"])
    return changes


def patch_of(changes: Changes) -> dict[str, Any]:
    """What `parse_changes` takes, as JSON."""
    patch: dict[str, Any] = {"cameras": {}}
    for (camera, key), value in changes.items():
        own = patch if camera is None else patch["cameras"].setdefault(camera, {})
        own[key] = list(map(listed_region, value)) if key == "regions" else value
    return patch


def listed_region(box: Box) -> list[float]:
    return list(map(float, box.corners if box.weight == 1 else (*box.corners, box.weight)))


def merged(earlier: Changes, later: Changes) -> Changes:
    return {place: value for place, value in (earlier | later).items() if value is not None}


def packed(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def unpacked(data: bytes) -> Any:
    try:
        return json.loads(zlib.decompressobj().decompress(data, _MAX_JSON_BYTES))
    except (zlib.error, ValueError, RecursionError) as error:
        raise SemlinkError("The message is malformed.") from error


def _known(settings: object, known: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping):
        raise SemlinkError(f'Settings are a mapping, such as {{"{known[0]}": ...}}; got {settings!r:.80}.')
    for key in (each for each in settings if each not in known):
        near = get_close_matches(str(key)[:80], known, 1)
        advice = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(known)}."
        raise SemlinkError(f"There is no setting {key!r:.80}. {advice}")
    return settings
