import itertools

import cv2
import numpy as np
import pytest
import skimage.data
from semlink.engines.backend import open_backend
from semlink.engines.parts.predicted import PREDICTED, RATIOS, RESTORERS, SHRINKERS
from semlink.engines.runner import Runner
from semlink.runtime.codec.predicted import restoring
from semlink.runtime.codec.predicted.h264.decoder import DecodedView
from semlink.runtime.codec.predicted.pictures import Planes, Scale
from semlink.runtime.codec.predicted.resampling import plainly_enlarged
from semlink.runtime.codec.predicted.restoring import Restorer, cells_of, enlarge, restore
from semlink.runtime.codec.predicted.shrinking import shrink, shrunk_by
from semlink.runtime.codec.protocol import HURRIED, Allowed
from semlink.runtime.values.frames import Box

PICTURE = skimage.data.stereo_motorcycle()[0]
BOX, INSIDE, OUTSIDE = Box(130, 70, 230, 140), np.s_[80:130, 140:220], np.s_[:, :100]
BLOCK_S = 1e-5


@pytest.fixture(scope="module")
def runners():
    backend = open_backend(part=PREDICTED)
    return backend.runners("transmitter") | backend.runners("receiver")


class Watched(Runner):
    """Counts the cells that it is given."""

    def __init__(self, inner, *, is_on_cpu=True, offset=0):
        super().__init__(inner.stage, inner.precision)
        self.cells, self._inner, self._is_on_cpu, self._offset = [], inner, is_on_cpu, offset

    @property
    def on_cpu(self):
        return self if self._is_on_cpu else None

    def _run(self, inputs):
        self.cells += [each[..., 0].size for each in inputs.values()]
        return [each + np.uint8(self._offset) for each in self._inner(inputs).values()]


class Stream:
    """A view that pans, on a machine where a block always takes `BLOCK_S`."""

    def __init__(self, runners, ratio=1.5, **options):
        self.runners, self.scale = runners, Scale(384, 216, ratio)
        self.watched = Watched(runners[RESTORERS[ratio].name], **options)
        self.restorer = Restorer({RESTORERS[ratio].name: self.watched})
        self.restorer._block_s, self.restorer._learn = BLOCK_S, lambda taken_s: None

    def corrections(self, shift_px, allowed, boxes=()):
        """What is added to the plain picture in that time, and what would be with no limit."""
        (planes,) = shrink(self.runners, [PICTURE[120:336, shift_px : shift_px + 384]], self.scale)
        maps = np.full(self.scale.macroblocks, 40, np.uint8), np.zeros(self.scale.macroblocks, bool)
        frame = [DecodedView(planes, *maps)], [boxes], self.scale
        self.watched.cells.clear()
        plain = enlarge(frame[0], self.scale)[0].astype(int)
        return self.restorer(*frame, allowed)[0] - plain, restore(self.runners, *frame)[0] - plain


def size(correction):
    return np.sqrt(np.mean(correction**2))


@pytest.mark.parametrize("ratio", RATIOS)
def test_key_areas_come_first_and_as_they_would_in_a_whole_frame(runners, ratio):
    stream = Stream(runners, ratio)
    found, whole = stream.corrections(100, Allowed(1, 0), [BOX])
    assert size((found - whole)[INSIDE]) < 0.1 * size(whole[INSIDE])
    assert not found[OUTSIDE].any()
    assert sum(stream.watched.cells) < 0.3 * stream.scale.coded_width * stream.scale.coded_height / 4


@pytest.mark.parametrize("blocks", [0, 40, 90, 200])
def test_no_more_is_run_than_the_time_pays_for(runners, blocks):
    stream = Stream(runners)
    for shift_px in (100, 110):
        stream.corrections(shift_px, Allowed(blocks * BLOCK_S, blocks * BLOCK_S), [BOX])
        assert 0.3 * 16 * blocks <= sum(stream.watched.cells) <= 16 * blocks


def test_a_still_scene_fills_in_gently_with_no_seam_and_then_costs_nothing(runners):
    stream = Stream(runners)
    shown = [stream.corrections(100, Allowed(1, 150 * BLOCK_S)) for _ in range(16)]
    last, whole = shown[-1]
    assert not stream.watched.cells
    assert size(last - whole) < 0.1 * size(whole)
    assert np.abs(last - whole).max() <= 4
    for (before, _), (after, _) in itertools.pairwise(shown):
        # All but a few values, which are clipped at white.
        assert np.mean(np.abs(after - before) > np.abs(last) / 2 + 1) < 1e-3
    np.testing.assert_array_equal(stream.corrections(100, HURRIED)[0], last)


def test_specks_that_keep_changing_starve_no_other_still_area(runners):
    stream = Stream(runners)
    for _ in range(20):
        found, whole = stream.corrections(100, Allowed(1, 120 * BLOCK_S))
        stream.restorer._views[0]._trust[::4, 12:20:3] = 0
    for side in (np.s_[:, :100], np.s_[:, -100:]):
        assert size((found - whole)[side]) < 0.2 * size(whole[side])


def test_a_correction_fades_out_towards_its_edge(runners):
    found, whole = Stream(runners).corrections(100, Allowed(1, 0), [BOX])
    first = np.flatnonzero(found.any((0, 2)))[0]
    assert size(found[80:130, first : first + 3]) < 0.4 * size(whole[80:130, first : first + 3])


def test_no_correction_outlives_what_it_was_made_for(runners):
    stream = Stream(runners)
    found, whole = stream.corrections(100, Allowed(1, 1))
    np.testing.assert_array_equal(found, whole)
    assert size(stream.corrections(112, HURRIED)[0]) < 0.1 * size(whole)


def test_a_gpu_gets_the_whole_frame_in_one_run(runners):
    stream = Stream(runners, is_on_cpu=False)
    np.testing.assert_array_equal(*stream.corrections(100, Allowed(0, 0), [BOX]))
    assert len(stream.watched.cells) == 1


def test_a_stall_does_not_stop_the_work_for_long(runners):
    stream = Stream(runners)
    del stream.restorer._learn
    stream.restorer._block_s = 1.0
    assert any(stream.corrections(100, Allowed(0.05, 0), [BOX])[0].any() for _ in range(60))


def test_rectangles_cover_any_mask_once():
    random = np.random.default_rng(0)
    for _ in range(200):
        mask, covered = random.random(random.integers(1, 40, 2)) < random.random() ** 4, 0
        counts = np.zeros(mask.shape, int)
        for top, bottom, left, right in restoring._covering(mask):
            counts[top:bottom, left:right] += 1
            covered += mask[top:bottom, left:right].sum()
        assert (counts.max() <= 1, covered) == (True, mask.sum())


@pytest.mark.parametrize("shape", [(16, 16), (48, 560)])
def test_cells_are_samples_less_their_local_means(shape):
    random, scale = np.random.default_rng(0), Scale(*shape[::-1], 1.0)
    luma, chroma = (random.integers(90, 166, own, np.uint8) for own in (shape, (shape[0] // 2, shape[1] // 2, 2)))
    qps = random.integers(52, size=scale.macroblocks, dtype=np.uint8)
    cells = cells_of(DecodedView(Planes(luma, chroma), qps, qps < 0), [Box(2, 4, 8, 12)], scale).astype(int) - 128
    mean = cv2.blur(luma, (5, 5)).astype(int)
    details = [(luma - mean)[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    tints = np.clip(4 * (chroma.astype(int) - cv2.blur(chroma, (5, 5))), -128, 127)
    levels, keys = qps.repeat(8, 0).repeat(8, 1).astype(int) - 34, np.zeros_like(details[0])
    keys[2:6, 1:4] = 8
    facts = levels, keys, mean[::2, ::2] // 8 - 16, np.full_like(keys, round(levels.mean()))
    np.testing.assert_array_equal(cells, np.dstack([*details, tints, *facts]))


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("view", [PICTURE[:67, :131], PICTURE[:96, :96], PICTURE[:1, :2], PICTURE[70:0:-1, ::-9, ::-1]])
def test_the_filters_in_c_are_the_shrinker_and_cubic_enlargement(runners, ratio, view):
    scale, watched = Scale(*view.shape[1::-1], ratio), Watched(runners[SHRINKERS[ratio].name])
    (found,), (expected,) = shrink(runners, [view], scale), shrunk_by(watched, [view.copy()], scale)
    assert max(cv2.absdiff(found.luma, expected.luma).max(), cv2.absdiff(found.chroma, expected.chroma).max()) <= 1
    for _ in range(2):
        watched.cells.clear()
        shrink({watched.stage.name: watched}, [view], scale)
    assert not watched.cells

    def cubic(image, factor):
        return cv2.resize(image.astype(np.float32), None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)

    blue, red = np.moveaxis(cubic(found.chroma, 2) - 128, 2, 0)
    rgb = found.luma[..., None] + np.dstack([1.402 * red, -0.714136 * red - 0.344136 * blue, 1.772 * blue])
    assert np.abs(plainly_enlarged(found, ratio) - cubic(rgb.clip(0, 255), ratio).clip(0, 255)).max() < 0.9


def test_a_shrinker_of_ones_own_is_run(runners):
    scale, own = Scale(96, 96, 1.5), Watched(runners["shrinker_150"], offset=5)
    grey = [np.full((96, 96, 3), 100, np.uint8)]
    assert (shrink({"shrinker_150": own}, grey, scale)[0].luma == 105).all()
