import io

import cv2
import numpy as np
import PIL.Image
import pytest
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.inputs.images import encode_png, read_image
from support import stereo_pair

RGB = stereo_pair(97, 65).left
GREY = RGB[..., 1].copy()


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("plain.png", RGB[..., ::-1]),
        ("plain.bmp", RGB[..., ::-1]),
        ("plain.tiff", RGB[..., ::-1]),
        ("plain.ppm", RGB[..., ::-1]),
        ("alpha.png", np.dstack([RGB[..., ::-1], GREY])),
        ("deep.png", RGB[..., ::-1].astype(np.uint16) * 257),
        ("deep.tif", RGB[..., ::-1].astype(np.uint16) * 257),
        ("grey.png", GREY),
        ("grey.pgm", GREY),
        ("deep grey.png", GREY.astype(np.uint16) * 257),
        ("deep grey.pgm", GREY.astype(np.uint16) * 257),
        ("deep grey.tif", GREY.astype(np.uint16) * 257),
    ],
)
def test_every_way_of_saving_gives_the_same_pixels(tmp_path, name, stored):
    cv2.imwrite(str(tmp_path / name), stored)
    np.testing.assert_array_equal(read_image(tmp_path / name), RGB if stored.ndim == 3 else np.dstack([GREY] * 3))


def test_a_palette_is_looked_up(tmp_path):
    indexed = PIL.Image.fromarray(RGB).quantize(16)
    indexed.save(tmp_path / "a.png", transparency=bytes([0, 99]))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), indexed.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_a_rotated_picture_comes_upright(tmp_path, suffix, orientation, turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(np.rot90(RGB, turns)).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), RGB)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_off_picture_is_refused_and_nothing_else_is_printed(tmp_path, capfd, kind, kept):
    PIL.Image.fromarray(RGB).save(file := io.BytesIO(), kind)
    (tmp_path / "a.png").write_bytes(file.getvalue()[: int(kept * file.tell())])
    with pytest.raises(SemlinkError, match=r"a\.png is not a readable image"):
        read_image(tmp_path / "a.png")
    assert capfd.readouterr().err == ""


def test_one_changed_byte_in_a_png_is_noticed(tmp_path):
    data = bytearray(encode_png(RGB))
    data[len(data) // 2] ^= 0x40
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(SemlinkError, match="damaged"):
        read_image(tmp_path / "a.png")


def test_floats_and_huge_pictures_are_refused(tmp_path):
    PIL.Image.fromarray(GREY / np.float32(255)).save(tmp_path / "float.tif")
    with pytest.raises(SemlinkError, match="8 or 16 bits"):
        read_image(tmp_path / "float.tif")
    PIL.Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(SemlinkError, match="Scale it down"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize("small", [False, True])
def test_a_written_png_is_lossless(small):
    np.testing.assert_array_equal(PIL.Image.open(io.BytesIO(encode_png(RGB[:, ::-1], small=small))), RGB[:, ::-1])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("picture", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_cameras_bits_at_the_low_end_of_16_are_not_black(tmp_path, name, picture, bits):
    stored = picture[..., ::-1] if picture.ndim == 3 else picture
    cv2.imwrite(str(tmp_path / name), (stored.astype(np.uint16) << bits - 8) + 1)
    np.testing.assert_array_equal(read_image(tmp_path / name), RGB if picture.ndim == 3 else np.dstack([GREY] * 3))


@pytest.mark.parametrize("factor", [4, 16])
def test_8_bits_that_were_scaled_to_10_or_12_are_not_black(tmp_path, factor):
    cv2.imwrite(str(tmp_path / "a.png"), GREY.astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 0], GREY)


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_picture_of_16_bits_stays_dark(tmp_path, factor):
    cv2.imwrite(str(tmp_path / "a.png"), (GREY // 20).astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 0], GREY // 20)


def test_a_folder_has_one_depth_though_it_starts_dark(tmp_path):
    greys = [GREY // 9, GREY // 3, GREY]
    for number, grey in enumerate(greys):
        cv2.imwrite(str(tmp_path / f"{number}.png"), grey.astype(np.uint16) * 16 + 1)
    np.testing.assert_array_equal([pair.left[..., 0] for pair in open_source(tmp_path, mono=True)], greys)
