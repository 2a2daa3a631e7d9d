"""Still images to and from 8-bit RGB arrays."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ..support.events import Warnings
from ..values.frames import Image

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})
MAX_IMAGE_PIXELS = 50_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")
_DEEP_RGB = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
_DEPTHS = (8, 10, 12, 14, 16)

Samples = NDArray[np.uint8] | NDArray[np.uint16]


class SampleDepth:
    """Finds how many bits one source uses of its 16-bit samples: cameras often save 10 or 12, in the low bits.

    The count only grows, so that a dark scene is not brightened.
    """

    def __init__(self) -> None:
        self._bits, self._warn = 0, Warnings(once=True)

    def learn(self, samples: Samples) -> None:
        if samples.dtype == np.uint16 and self._bits < 16 and (highest := int(samples.max())):
            # Samples that were scaled up to 16 bits end in zeros, or repeat their first byte. But so do 8 bits that
            # were scaled to 10 or 12, and read as 16 those would be black.
            is_scaled = not (samples & (63 if highest < 2**12 else 3)).any() or not (samples % 257).any()
            fitting = 16 if is_scaled and highest > samples.min() else min(n for n in _DEPTHS if highest < 2**n)
            self._bits = max(self._bits, fitting)

    def to_8_bits(self, pictures: Sequence[Samples]) -> list[Image]:
        for samples in pictures:
            self.learn(samples)
        if 0 < self._bits < 16:
            self._warn("depth", f"The pictures use only the low {self._bits} of their 16 bits, and are scaled to that.")
        shift = max(self._bits - 8, 0)
        return [np.asarray(each >> shift if each.dtype == np.uint16 else each, np.uint8) for each in pictures]


def open_image(path: Path) -> PIL.Image.Image:
    """Return the picture decoded and upright, with its own channels and depth."""
    return _decoded(path, path.read_bytes())[0]


def read_samples(path: Path) -> Samples:
    """Return the picture as [height, width, 3] RGB of 8 or 16 bits: upright, grey repeated and alpha dropped."""
    return decode_samples(path, path.read_bytes())


def decode_samples(name: str | Path, data: bytes) -> Samples:
    image, is_deep = _decoded(name, data)
    if image.mode[0] in "IF":
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() >= 2**16:
            raise SemlinkError(f"{name} holds 32-bit values, whose range is unknown. Save it with 8 or 16 bits.")
        return np.dstack([grey.astype(np.uint16)] * 3)
    # Of 16-bit colour, Pillow keeps only the high bytes.
    if is_deep and (deep := cv2.imdecode(np.frombuffer(data, np.uint8), _DEEP_RGB)) is not None:
        return np.asarray(deep[..., ::-1], np.uint16)
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path) -> Image:
    """Like `read_samples`, in 8 bits."""
    return SampleDepth().to_8_bits([read_samples(path)])[0]


def _decoded(name: str | Path, data: bytes) -> tuple[PIL.Image.Image, bool]:
    """The picture, and whether it is stored with 16 bits a sample."""
    too_large = SemlinkError(f"{name} has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down.")
    try:
        # Decoding skips a PNG's checksums, and would pass off a damaged picture as whole.
        PIL.Image.open(io.BytesIO(data), formats=_FORMATS).verify()
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise too_large
        is_deep = any(re.search(r"(RGB[AX]?|LA);16[BLN]|'RGB', 65535", str(tile[3])) for tile in image.tile)
        PIL.ImageOps.exif_transpose(image, in_place=True)
    except PIL.Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise SemlinkError(
            f"{name} is not a readable image. It may be cut off or damaged: replace or remove it."
        ) from error
    return image, is_deep


def encode_png(image: Image, *, small: bool = False) -> bytes:
    """Return a lossless PNG file. Unless `small` it is not deflated, which would take as long as rebuilding it."""
    encoder = av.CodecContext.create("png", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt, encoder.thread_count = "rgb24", 1
    encoder.options = {"compression_level": "6" if small else "0", "pred": "paeth" if small else "none"}
    (packet,) = encoder.encode(av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "rgb24"))
    return bytes(packet)


def encode_jpeg(image: Image, quality: int, *options: int) -> bytes:
    """`options` are OpenCV's."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality, *options))[1].tobytes()
