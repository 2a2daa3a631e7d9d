"""Videos as cameras, phones and editors save them. Each must give what a player shows."""

import struct
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.inputs.video import read_video, timed_pictures
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pairs

PAIRS = stereo_pairs(3)
LEFTS, RIGHTS = [pair.left for pair in PAIRS], [pair.right for pair in PAIRS]
GREEN = (40, 180, 60)


def write(path, *tracks, codec="ffv1", pixels="bgr0", prepare=None, options=None, muxing=None, step_ms=40, tags=None):
    """Each track is a list of RGB arrays or of frames. The stated rate is always 25."""
    with av.open(str(path), "w", options=muxing) as container:
        container.metadata.update(tags or {})
        streams = [container.add_stream(codec, 25, options=options) for _ in tracks]
        tracks = [[as_frame(each) for each in track] for track in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.width, stream.height, stream.pix_fmt = track[0].width, track[0].height, pixels
            stream.codec_context.time_base = Fraction(1, 25 if step_ms == 40 else 1000)
            if prepare:
                prepare(stream)
        for number, frames in enumerate(zip(*tracks, strict=True)):
            for stream, frame in zip(streams, frames, strict=True):
                frame.pts, frame.time_base = round(number * step_ms), Fraction(1, 1000)
                container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode(None))
    return path


def as_frame(image):
    return image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_ndarray(np.ascontiguousarray(image))


def planes(rgb, red, blue, bits=8, size=(64, 64)):
    """A plain frame of a colour from 0 to 1, by the matrix with these weights, in limited range."""
    luma = np.dot(rgb, [red, 1 - red - blue, blue])
    yuv = 16 + 219 * luma, 128 + 112 * (rgb[2] - luma) / (1 - blue), 128 + 112 * (rgb[0] - luma) / (1 - red)
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, value in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(value * 2 ** (bits - 8))
    return frame


def assert_views(source, lefts=LEFTS, rights=RIGHTS):
    np.testing.assert_array_equal([(pair.left, pair.right) for pair in source], list(zip(lefts, rights, strict=True)))


def stereo_mode(mode):
    def prepare(stream):
        stream.metadata["stereo_mode"] = mode
        stream.codec_context.sample_aspect_ratio = Fraction(1)

    return prepare


@pytest.mark.parametrize("mode", ["left_right", "right_left", "top_bottom", "bottom_top"])
def test_a_stereo_tag_says_where_the_views_are(tmp_path, mode):
    order = (LEFTS, RIGHTS) if mode.startswith(("left", "top")) else (RIGHTS, LEFTS)
    path = write(tmp_path / "a.mkv", list(np.concatenate(order, 1 if "top" in mode else 2)), prepare=stereo_mode(mode))
    assert_views(open_source(path))
    assert_views(open_source(path, mono=True), LEFTS, LEFTS)


def test_the_codecs_own_stereo_tag_counts_too(tmp_path):
    stacked, options = list(np.concatenate([LEFTS, RIGHTS], 1)), {"x264-params": "frame-packing=4", "qp": "0"}
    path = write(tmp_path / "a.ts", stacked, codec="libx264", pixels="yuv444p", options=options)
    assert min(psnr_db(pair.right, right) for pair, right in zip(open_source(path), RIGHTS, strict=True)) > 45


@pytest.mark.parametrize("mode", ["row_interleaved_lr", "anaglyph_cyan_red"])
def test_views_that_cannot_be_taken_apart_are_not_cut_in_two(tmp_path, mode):
    with pytest.raises(SemlinkError, match="tagged as stereo"):
        list(open_source(write(tmp_path / "a.mkv", LEFTS, prepare=stereo_mode(mode))))


def test_two_tracks_of_one_size_are_the_views(tmp_path):
    assert_views(open_source(write(tmp_path / "a.mkv", LEFTS, RIGHTS)))
    titles = iter(["Right eye", "Left eye"])
    titled = write(tmp_path / "b.mkv", RIGHTS, LEFTS, prepare=lambda stream: stream.metadata.update(title=next(titles)))
    assert_views(open_source(titled))
    both = list(np.concatenate([LEFTS, RIGHTS], 2))
    assert_views(open_source(write(tmp_path / "with a preview.mkv", both, [each[::2, ::2] for each in both])))


def test_among_more_tracks_the_user_chooses(tmp_path):
    path = write(tmp_path / "a.mkv", RIGHTS, LEFTS[::-1], LEFTS)
    assert_views(open_source(f"{path}?tracks=2,0"))
    for setting, cause in (("", "tracks 0, 1, 2 of one size"), ("?tracks=0,3", "no 3"), ("?tracks=a", "chosen like")):
        with pytest.raises(SemlinkError, match=cause):
            open_source(f"{path}{setting}")
    with pytest.raises(SemlinkError, match="no setting 'track'"):
        open_source(f"{path}?track=1")


@pytest.mark.parametrize(("aspect", "shape"), [("2/1", (96, 320, 3)), ("1/2", (192, 160, 3))])
def test_pixels_become_square(tmp_path, aspect, shape):
    options = {"x264-params": f"sar={aspect}"}
    path = write(tmp_path / "a.mp4", LEFTS, codec="libx264", pixels="yuv420p", options=options)
    picture = next(read_video(path))[0]
    assert picture.shape == shape
    assert psnr_db(np.asarray(PIL.Image.fromarray(picture).resize((160, 96))), LEFTS[0]) > 22


@pytest.mark.parametrize(("rows", "weights"), [(720, (0.2126, 0.0722)), (576, (0.299, 0.114))])
def test_an_untagged_video_has_the_matrix_of_its_size(tmp_path, rows, weights):
    path = write(tmp_path / "a.mkv", [planes(np.divide(GREEN, 255), *weights, size=(64, rows))], pixels="yuv420p")
    np.testing.assert_allclose(next(read_video(path))[0][9, 9], GREEN, atol=2)


def pq(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    scene = light * 0.265
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)


@pytest.mark.parametrize(("transfer", "signal"), [(16, pq), (18, hlg)])
def test_hdr_keeps_its_colours_and_its_white(tmp_path, transfer, signal):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_primaries = 9, 9
        stream.codec_context.color_trc, stream.codec_context.color_range = transfer, 1

    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    green = to_2020 @ ((np.divide(GREEN, 255) + 0.055) / 1.055) ** 2.4
    frames = [planes(signal(light), 0.2627, 0.0593, 10) for light in (green, np.ones(3), np.full(3, 3.0))]
    for frame in frames:
        frame.colorspace, frame.color_range = 9, 1
    path = write(tmp_path / "a.mkv", frames, pixels="yuv420p10le", prepare=tag)
    shown, white, highlight = (picture[9, 9] for picture, _ in read_video(path))
    light = ((shown / 255 + 0.055) / 1.055) ** 2.4
    np.testing.assert_allclose(light / (1 - light.max()), np.linalg.solve(to_2020, green), atol=0.01)
    assert 185 <= white.min() <= white.max() < highlight.min() - 30 < 220


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_every_display_matrix_is_obeyed(tmp_path, turns, mirrored):
    stored = np.rot90(LEFTS[0][:, :: -1 if mirrored else 1], -turns)
    path = write(
        tmp_path / "a.mov",
        [stored],
        codec="png",
        pixels="rgb24",
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    np.testing.assert_array_equal(next(read_video(path))[0], LEFTS[0])


def test_a_frame_with_exif_is_read(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x010F] = "A maker"
    PIL.Image.fromarray(LEFTS[0]).save(tmp_path / "a.mjpeg", "JPEG", exif=exif, quality=95)
    assert psnr_db(next(iter(open_source(tmp_path / "a.mjpeg", mono=True))).left, LEFTS[0]) > 28


def test_interlaced_video_has_no_combs_and_keeps_its_times(tmp_path):
    fields = [pair.left for pair in stereo_pairs(8)]
    woven = [
        np.where(np.arange(96)[:, None, None] % 2, first, second)
        for first, second in zip(fields[::2], fields[1::2], strict=True)
    ]
    options = {"x264-params": "bff=1", "qp": "4"}
    path = write(tmp_path / "a.mkv", woven, codec="libx264", pixels="yuv444p", options=options)
    pictures, starts_s, ends_s = zip(*timed_pictures(path), strict=True)
    assert (*starts_s, ends_s[-1]) == pytest.approx([0, 0.04, 0.08, 0.12, 0.16])
    for picture, comb, first_field in zip(pictures, woven, fields[::2], strict=True):
        assert psnr_db(picture, first_field) > psnr_db(comb, first_field) + 8


def test_twelve_bits_in_a_16_bit_video_are_not_black(tmp_path):
    grey = LEFTS[0][..., 1]
    frame = av.VideoFrame.from_ndarray(grey.astype(np.uint16) * 16 + 7, "gray16le")
    picture = next(read_video(write(tmp_path / "a.mkv", [frame], pixels="gray16le")))[0]
    np.testing.assert_allclose(picture[..., 0], grey, atol=1)


def test_semlinks_own_padding_is_removed_unless_the_video_was_scaled_since(tmp_path):
    tags = {"description": "Padded by semlink from 160x95"}
    np.testing.assert_array_equal(next(read_video(write(tmp_path / "a.mkv", LEFTS, tags=tags)))[0], LEFTS[0][:95])
    assert next(read_video(write(tmp_path / "b.mkv", [LEFTS[0][:48, :80]], tags=tags)))[0].shape == (48, 80, 3)


@pytest.mark.parametrize(("step_ms", "fps"), [(100, 10), (1000 / 60, 60), (40, 25)])
def test_the_rate_is_that_of_the_frames_times(tmp_path, step_ms, fps):
    path = write(tmp_path / "a.mkv", [LEFTS[0][:64, :64]] * 40, step_ms=step_ms)
    assert open_source(path, mono=True).fps == pytest.approx(fps, rel=0.002)


CONTAINERS = {
    "a.mkv": {},
    "live.mkv": {"live": "1", "cluster_time_limit": "100"},
    "a.avi": {},
    "a.ts": {},
    "a.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "empty_moov+frag_keyframe"},
}


@pytest.fixture(params=CONTAINERS)
def clip(request, tmp_path):
    pictures, options = [pair.left for pair in stereo_pairs(12)], {"qp": "10", "g": "4", "preset": "superfast"}
    path, muxing = tmp_path / request.param, CONTAINERS[request.param]
    return write(path, pictures, codec="libx264", pixels="yuv420p", options=options, muxing=muxing)


@pytest.mark.parametrize("kept", [0.45, 0.6, 0.9])
def test_a_cut_off_video_gives_its_whole_frames_and_then_says_so(clip, caplog, kept):
    whole = [picture for picture, _ in read_video(clip)]
    assert (len(whole), caplog.text) == (12, "")
    # At a multiple of a transport stream's packet, so that only the decoder can tell.
    clip.write_bytes(clip.read_bytes()[: round(kept * clip.stat().st_size / 188) * 188])
    pictures = []
    with pytest.raises(SemlinkError, match="is cut off after"):
        pictures.extend(picture for picture, _ in read_video(clip))
    assert 3 <= len(pictures) < 12
    assert all(any(np.array_equal(picture, each) for each in whole) for picture in pictures)


def test_a_trailer_after_a_whole_video_is_no_fault(tmp_path):
    for name in ("a.mkv", "a.avi", "a.mov"):
        path = write(tmp_path / name, LEFTS, codec="mpeg4", pixels="yuv420p")
        path.write_bytes(path.read_bytes() + struct.pack(">I", 2**30) + b"A camera's own notes")
        assert len(list(read_video(path))) == 3


def test_a_sound_track_is_not_dropped_without_a_word(tmp_path, caplog):
    def with_sound(stream):
        sound = stream.container.add_stream("pcm_s16le", 8000)
        assert sound.type == "audio"

    open_source(write(tmp_path / "silent.mkv", LEFTS), mono=True)
    assert not caplog.text
    open_source(write(tmp_path / "a.mkv", LEFTS, prepare=with_sound), mono=True)
    assert "sound track is left out" in caplog.text
