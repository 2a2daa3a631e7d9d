import itertools
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pair, stereo_pairs, write_folder

PAIRS = stereo_pairs(3)
SIDE_BY_SIDE = [np.hstack([pair.left, pair.right]) for pair in PAIRS]
LOSSLESS = {"codec": "ffv1", "pixels": "bgr0"}


def assert_plays(source, pairs=PAIRS):
    np.testing.assert_array_equal([(p.left, p.right) for p in source], [(p.left, p.right) for p in pairs])


def write_video(path, images, *, times_ms=(0, 40, 80), codec="png", pixels="rgb24", turns=0, colour=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options={"qp": "0"} if codec == "libx264" else {})
        (stream.height, stream.width), stream.pix_fmt = images[0].shape[:2], pixels
        stream.codec_context.time_base = Fraction(1, 1000)
        if turns:
            stream.set_display_rotation(90 * turns)
        conversion = {}
        if colour:
            stream.codec_context.colorspace, stream.codec_context.color_range = colour[1:]
            conversion = {"dst_colorspace": colour[0], "dst_color_range": colour[2]}
        for image, time_ms in zip(images, times_ms, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24").reformat(
                format=pixels, **conversion
            )
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    "names",
    [
        ("left", "right"),
        ("Left", "RIGHT"),
        ("image_2", "image_3"),
        ("image_02/data", "image_03/data"),
        ("cam0/data", "cam1/data"),
        ("mav0/cam0/data", "mav0/cam1/data"),
    ],
)
def test_each_folder_layout_plays_in_order(tmp_path, names):
    write_folder(tmp_path, PAIRS, names)
    for clutter in ("Thumbs.db", "._000000.png", "timestamps.txt"):
        (tmp_path / names[0] / clutter).write_text("clutter")
    source = open_source(tmp_path)
    assert_plays(source)
    assert (source.frames, [pair.time_s for pair in source]) == (3, [0, 0.1, 0.2])


@pytest.mark.parametrize("patterns", [("left_{}.PNG", "Right_{}.bmp"), ("{}_L.png", "{}_R.png"), ("{}.png", "0{}.png")])
def test_views_pair_by_number_whatever_else_their_names_say(tmp_path, patterns):
    for side, pattern in zip(("left", "right"), patterns, strict=True):
        (tmp_path / side).mkdir()
        for number, pair in zip((2, 10, 100), PAIRS, strict=True):
            PIL.Image.fromarray(getattr(pair, side)).save(tmp_path / side / pattern.format(number))
    assert_plays(open_source([tmp_path / "left", tmp_path / "right"]))


def test_names_that_are_times_in_seconds_play_in_time_order(tmp_path):
    write_folder(tmp_path, PAIRS)
    for path in list(tmp_path.rglob("*.png")):
        path.rename(path.with_stem(("9.05", "9.1", "9.15")[int(path.stem)]))
    assert_plays(open_source(tmp_path))


def test_still_images_are_one_pair(tmp_path):
    write_folder(tmp_path, PAIRS)
    PIL.Image.fromarray(SIDE_BY_SIDE[0]).save(tmp_path / "both.png")
    assert_plays(open_source(tmp_path / "both.png"), PAIRS[:1])
    assert_plays(open_source([tmp_path / "left/000000.png", tmp_path / "right/000000.png"]), PAIRS[:1])


def test_a_loop_keeps_its_clock_running(source):
    looped = itertools.islice(open_source(source, fps=4).looped(), 6)
    assert [(pair.number, pair.time_s) for pair in looped] == [(number, number / 4) for number in range(6)]


def test_times_in_names_stay_exact(tmp_path):
    stamps_ns = [1403715273262142976 + number * 50_000_128 for number in range(3)]
    for path in list(write_folder(tmp_path, PAIRS).rglob("*.png")):
        path.rename(path.with_stem(str(stamps_ns[int(path.stem)])))
    assert [pair.time_ns for pair in open_source(tmp_path)] == stamps_ns


@pytest.mark.parametrize("turns", range(4))
def test_a_video_comes_upright(tmp_path, turns):
    assert_plays(open_source(write_video(tmp_path / "a.mov", [np.rot90(i, -turns) for i in SIDE_BY_SIDE], turns=turns)))


def test_a_video_keeps_its_own_uneven_times_unless_a_rate_is_given(tmp_path):
    path = write_video(tmp_path / "a.mkv", SIDE_BY_SIDE, codec="libx264", pixels="yuv444p", times_ms=(500, 540, 700))
    assert [pair.time_s for pair in open_source(path)] == pytest.approx([0, 0.04, 0.2])
    assert [pair.time_s for pair in open_source(path, fps=2)] == [0, 0.5, 1]


@pytest.mark.parametrize("colour", [("ITU601", 6, 1), ("ITU709", 1, 1), ("ITU709", 1, 2)])
def test_a_videos_colour_matrix_and_range_are_obeyed(tmp_path, colour):
    path = write_video(tmp_path / "a.mp4", SIDE_BY_SIDE, codec="libx264", pixels="yuv444p", colour=colour)
    assert psnr_db(PAIRS[0].left, next(iter(open_source(path))).left) > 45


def test_two_videos_are_two_views_and_must_be_as_long(tmp_path):
    left = write_video(tmp_path / "l.mov", [pair.left for pair in PAIRS])
    assert_plays(open_source([left, write_video(tmp_path / "r.mov", [pair.right for pair in PAIRS])]))
    with pytest.raises(SemlinkError, match=r"short\.mov ends after 1 frame,"):
        list(open_source([left, write_video(tmp_path / "short.mov", [PAIRS[0].right])]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "right/000001.png").unlink(), r"000001\.png has no right view"),
        (lambda folder: (folder / "left/000003.png").unlink(), r"000003\.png has no left view"),
        (lambda folder: (folder / "right").rename(folder / "other"), "no right view"),
        (lambda folder: (folder / "left").rename(folder / "other"), "no left view"),
        (lambda folder: (folder / "left/1.jpg").touch(), "name the same frame"),
        (lambda folder: write_folder(folder, [stereo_pair(99, 96)], ("x", "right")), r"000000\.png: The views differ"),
    ],
)
def test_a_bad_folder_names_the_file(source, spoil, cause):
    spoil(source)
    with pytest.raises(SemlinkError, match=cause):
        list(open_source(source))


@pytest.mark.parametrize("name", ["notes.txt", "clip.mp4", "clip.sem", "README"])
@pytest.mark.parametrize("content", [b"", b"Some words.\n" * 500])
def test_a_foreign_file_is_no_video(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SemlinkError, match=r"holds no video|not a readable video"):
        list(open_source(tmp_path / name))


def test_an_odd_width_cannot_be_two_views(tmp_path):
    with pytest.raises(SemlinkError, match="319 pixels wide"):
        list(open_source(write_video(tmp_path / "a.mov", [SIDE_BY_SIDE[0][:, 1:]])))


@pytest.mark.parametrize(
    ("left_ms", "right_ms", "matched"),
    [
        pytest.param((0, 40, 80, 120, 160), (3, 43, 123, 163), [0, 1, 3, 4], id="a dropped frame"),
        pytest.param((0, 40, 80, 120, 160), (80, 120, 160), [2, 3, 4], id="a late start"),
        pytest.param((0, 40, 80, 120, 160), (0, 80, 160), [0, 2, 4], id="half the rate"),
        pytest.param((0, 40, 80, 120), (19, 61, 99, 141), [0, 1, 2, 3], id="half a frame apart"),
        pytest.param((0, 40, 80), (9000, 9040, 9080), [0, 1, 2], id="unrelated clocks"),
    ],
)
def test_two_videos_pair_by_time(tmp_path, left_ms, right_ms, matched):
    pairs = stereo_pairs(len(left_ms))
    left = write_video(tmp_path / "l.mkv", [pair.left for pair in pairs], times_ms=left_ms, **LOSSLESS)
    right = write_video(tmp_path / "r.mkv", [pairs[number].right for number in matched], times_ms=right_ms, **LOSSLESS)
    assert_plays(source := open_source([left, right]), [pairs[number] for number in matched])
    assert source.report()["unpaired"] == len(left_ms) - len(matched)
    assert [pair.number for pair in source] == matched


@pytest.mark.parametrize("pixels", ["rgba", "rgb48be", "gray", "gray16be"])
def test_a_video_may_be_grey_or_deep_or_have_alpha(tmp_path, pixels):
    grey = np.dstack([PAIRS[0].left[..., 1]] * 3)
    (pair,) = open_source(write_video(tmp_path / "A.MOV", [grey], pixels=pixels), mono=True)
    np.testing.assert_allclose(pair.left, grey, atol=1)
