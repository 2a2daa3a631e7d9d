"""One picture with no tag may be a pair, or one camera's."""

import cv2
import numpy as np
import PIL.Image
import pytest
import skimage.data
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.inputs.finishing import look_of
from support import DATA, needs_data, stereo_pair

PAIR = stereo_pair(320, 192)
BOTH = np.hstack([PAIR.left, PAIR.right])
ONE = cv2.resize(skimage.data.coffee(), (622, 188))


def dark(picture):
    return (picture / 16 + np.random.default_rng(0).normal(6, 1.5, (*picture.shape[:2], 1))).clip(0).astype(np.uint8)


def video(folder, *pictures):
    """Motion JPEG, which is one picture after another."""
    (path := folder / "a.mjpeg").write_bytes(b"".join(cv2.imencode(".jpg", each)[1].tobytes() for each in pictures))
    return path


@pytest.mark.parametrize(
    "picture",
    [BOTH, dark(BOTH), dark(0 * BOTH), 0 * BOTH, np.hstack([PAIR.left] * 2), np.hstack([PAIR.left, 0 * PAIR.right])],
    ids=["plain", "dark", "noise", "blank", "distant", "a covered lens"],
)
def test_a_pair_is_cut_in_two_without_a_word(tmp_path, caplog, picture):
    (pair,) = source = open_source(video(tmp_path, picture))
    assert (pair.left.shape, source.mono, caplog.text) == ((192, 320, 3), False, "")


@pytest.mark.parametrize("start", [[], [0 * ONE] * 12], ids=["at once", "after a fade from black"])
@pytest.mark.parametrize("picture", [ONE, ONE // 6], ids=["plain", "dark"])
def test_one_camera_is_taken_as_one_and_that_is_said(tmp_path, caplog, start, picture):
    source = open_source(video(tmp_path, *start, *[picture] * 10))
    assert source.mono
    assert {(pair.left.shape, pair.right is pair.left) for pair in source} == {((188, 622, 3), True)}
    assert caplog.text.count("looks like one camera") == 1


@pytest.mark.parametrize("picture", [0 * BOTH[:, :300], np.hstack([PAIR.left[:188, :311], ONE[:, 311:]])])
def test_where_nothing_tells_the_user_does(tmp_path, picture):
    PIL.Image.fromarray(picture).save(path := tmp_path / "a.png")
    with pytest.raises(SemlinkError, match=r"--mono.*\?layout=side-by-side"):
        open_source(path)
    np.testing.assert_array_equal(
        next(iter(open_source(f"{path}?layout=side-by-side"))).right, np.hsplit(picture, 2)[1]
    )
    np.testing.assert_array_equal(next(iter(open_source(f"{path}?layout=stacked"))).right, np.vsplit(picture, 2)[1])


def test_a_pair_whose_views_share_nothing_at_first_is_judged_by_later_frames(tmp_path):
    hidden = np.hstack([PAIR.left, cv2.resize(ONE, (320, 192))])
    assert (look_of(hidden), open_source(video(tmp_path, *[hidden] * 5, *[BOTH] * 10)).mono) == ("unrelated", False)


def test_one_camera_that_stays_blank_for_long_is_refused_when_it_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("semlink.runtime.inputs.sources._LOOKED_AT_FRAMES", (0, 1))
    with pytest.raises(SemlinkError, match="now looks like one camera"):
        list(open_source(video(tmp_path, 0 * ONE, *[ONE] * 30)))


@needs_data
def test_real_footage_is_told_apart():
    is_one = {path.stem: open_source(path).mono for path in (DATA / "video").glob("*.mp4")}
    assert is_one == {"conveyor": False} | dict.fromkeys(["cows", "drone", "night", "parkour", "town"], True)
    road = next(iter(open_source(DATA / "video" / "road")))
    assert (look_of(road.left), look_of(np.hstack([road.left, road.right]))) == ("one", "pair")
