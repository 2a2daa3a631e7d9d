"""Still images to and from 8-bit RGB arrays."""

import io
from pathlib import Path

import av
import numpy as np
import PIL.Image
import PIL.ImageOps

from ...common.errors import SemlinkError
from ..values.frames import Image

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})
MAX_IMAGE_PIXELS = 50_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")


def open_image(path: Path) -> PIL.Image.Image:
    """Return the picture decoded and upright, with its own channels and depth."""
    data = path.read_bytes()
    too_large = SemlinkError(f"{path} has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down.")
    try:
        # Decoding skips a PNG's checksums, and would pass off a damaged picture as whole.
        PIL.Image.open(io.BytesIO(data), formats=_FORMATS).verify()
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise too_large
        PIL.ImageOps.exif_transpose(image, in_place=True)
    except PIL.Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise SemlinkError(
            f"{path} is not a readable image. It may be cut off or damaged: replace or remove it."
        ) from error
    return image


def read_image(path: Path) -> Image:
    """Return the picture as [height, width, 3] RGB: upright, grey repeated, alpha dropped, the top 8 bits."""
    image = open_image(path)
    if image.mode[0] in "IF":
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() >= 2**16:
            raise SemlinkError(f"{path} holds 32-bit values, whose range is unknown. Save it with 8 or 16 bits.")
        return np.dstack([(grey >> 8).astype(np.uint8)] * 3)
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def encode_png(image: Image, *, small: bool = False) -> bytes:
    """Return a lossless PNG file. Unless `small` it is not deflated, which would take as long as rebuilding it."""
    encoder = av.CodecContext.create("png", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt, encoder.thread_count = "rgb24", 1
    encoder.options = (
        {"compression_level": "6", "pred": "paeth"} if small else {"compression_level": "0", "pred": "none"}
    )
    (packet,) = encoder.encode(av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "rgb24"))
    return bytes(packet)
