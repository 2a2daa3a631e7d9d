"""One sharp picture at the source's own size, which crosses as a message."""

import io
import struct
from dataclasses import dataclass

import numpy as np
import PIL.Image

from ...common.errors import SemlinkError
from ..values.frames import Image, is_camera_name, size_is_supported
from ..wire.messages import MAX_BULK_BYTES

_FIELDS = struct.Struct("<Q12s24s")
_QUALITIES = (90, 60, 20, 1)
"""The first that fits a message is used."""


@dataclass(frozen=True)
class Still:
    """A left view, with its frame's number and time."""

    camera: str
    number: int
    time_ns: int
    jpeg: bytes

    @property
    def picture(self) -> Image:
        """As RGB."""
        return np.array(PIL.Image.open(io.BytesIO(self.jpeg), formats=["JPEG"]).convert("RGB"))


def still_bytes(camera: str, number: int, time_ns: int, view: Image) -> bytes:
    start = _FIELDS.pack(number, time_ns.to_bytes(12, "little", signed=True), camera.encode())
    for quality in _QUALITIES:
        PIL.Image.fromarray(view).save(jpeg := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
        if len(start) + jpeg.tell() <= MAX_BULK_BYTES:
            break
    return start + jpeg.getvalue()


def parse_still(data: bytes) -> Still:
    try:
        (number, time_ns, name), jpeg = _FIELDS.unpack_from(data), data[_FIELDS.size :]
        camera, size = name.rstrip(b"\0").decode(), PIL.Image.open(io.BytesIO(jpeg), formats=["JPEG"]).size
    except (struct.error, ValueError, OSError, PIL.Image.DecompressionBombError) as error:
        raise SemlinkError("The still is malformed.") from error
    if not (size_is_supported(*size) and (not camera or is_camera_name(camera))):
        raise SemlinkError("The still is out of range.")
    return Still(camera, number, int.from_bytes(time_ns, "little", signed=True), jpeg)
