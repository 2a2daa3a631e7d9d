import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Box, Receiver, Transmitter
from semlink.runtime.codec.plans import Scene
from semlink.runtime.stream.budget import Budget
from semlink.runtime.stream.planner import History, plan
from semlink.runtime.support.psnr import psnr_db
from support import pushed, stereo_pair

CODINGS = ["independent", "predicted"]


def fullest_second_bits(times_s, sizes_bytes):
    times_us, sizes = np.rint(1e6 * np.array(times_s)), np.array(sizes_bytes)
    return max(8 * sizes[(start <= times_us) & (times_us < start + 1e6)].sum() for start in times_us)


def spent(times_s, least_bytes=300, bitrate=1e6, fps=10):
    budget, history, sizes = Budget(None, bitrate, fps, None), History(), []
    for time_s in times_s:
        allowed = plan(budget.tick(time_s, 10**7), Scene(least_bytes), history)
        history = history.after(allowed)
        sizes.append(allowed.share_bytes if allowed else 0)
        budget.spend([bytes(sizes[-1])])
    return sizes


@given(st.lists(st.floats(0.001, 1.5), min_size=2, max_size=80))
def test_no_second_passes_the_bitrate_whenever_frames_come(steps_s):
    times_s = np.cumsum(steps_s).tolist()
    assert fullest_second_bits(times_s, spent(times_s)) <= 1e6


@pytest.mark.parametrize(
    ("fps", "jitter_s", "use"), [(10, 0, 0.99), (9.65, 0, 0.95), (29.97, 0, 0.99), (30, 0.002, 0.95)]
)
def test_steady_frames_get_even_shares_of_nearly_all_of_it(fps, jitter_s, use):
    times_s = (np.arange(200) / fps + np.random.default_rng(0).uniform(0, jitter_s, 200)).tolist()
    sizes = spent(times_s)[70:]
    assert 8 * np.mean(sizes) * fps >= use * 1e6
    assert min(sizes) > 0.9 * max(sizes)


@pytest.mark.parametrize(
    ("times_s", "use"),
    [
        (np.cumsum(np.random.default_rng(0).uniform(0, 0.2, 300)), 0.75),
        (np.cumsum(np.random.default_rng(0).exponential(0.1, 300)), 0.65),
        (np.arange(300) // 5 * 0.5 + np.arange(300) % 5 * 0.001, 0.97),
    ],
    ids=["uneven", "random", "bursts"],
)
def test_frames_that_come_unevenly_still_get_most_of_it(times_s, use):
    sizes = spent(times_s.tolist())
    assert fullest_second_bits(times_s, sizes) <= 1e6
    assert 8 * sum(sizes) / times_s[-1] >= use * 1e6
    assert np.count_nonzero(sizes) >= 0.93 * len(sizes)


@pytest.mark.parametrize(("fps", "stated_fps", "tick_s"), [(10, 10, 1), (30, 10, 1), (30, 30, 0.1), (10, 10, np.inf)])
def test_a_coarse_or_stopped_clock_neither_lifts_the_ceiling_nor_stops_the_stream(fps, stated_fps, tick_s):
    true_s = np.arange(30 * fps) / fps
    sizes = spent(((true_s + 1e-9) // tick_s * min(tick_s, 1)).tolist(), fps=stated_fps)
    assert fullest_second_bits(true_s, sizes) <= 1e6
    assert 8 * np.mean(sizes[-5 * fps :]) * fps >= 0.9e6
    assert all(sizes[-5 * fps :])


def test_a_budget_too_thin_for_every_frame_goes_to_evenly_spaced_ones():
    sizes = spent((np.arange(90) / 30).tolist(), least_bytes=1000, bitrate=1e5)[30:]
    assert set(np.diff(np.flatnonzero(sizes))) == {3}
    assert min(filter(None, sizes)) >= 1000


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("bitrate", [16e3, 1e5])
def test_a_real_stream_keeps_under_its_bitrate_through_cuts_and_crowds_of_boxes(int8, coding, bitrate):
    transmitter, receiver = Transmitter(bitrate=bitrate, fps=15, coding=coding, backend=int8), Receiver(backend=int8)
    noise, crowd = np.random.default_rng(0).integers(0, 256, (5, 128, 256, 3), np.uint8), [Box(0, 0, 9, 9)] * 200
    views = [stereo_pair(256, 128, number).left for number in range(10)]
    views = [*views, *noise, *(0 * noise), *views]
    sent = [transmitter.encode(view, view, boxes=(crowd, crowd)) for view in views]
    sizes = [sum(map(len, packets)) for packets in sent]
    sizes[-1] += len(transmitter.finish())
    assert 0.5 * bitrate < fullest_second_bits(np.arange(len(sizes)) / 15, sizes) <= bitrate
    frames = [frame for packets in sent for frame in pushed(receiver, packets)]
    assert [frame.lost_fraction for frame in frames] == [0] * sum(map(bool, sent))


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(
    ("source", "settings", "widest"),
    [((640, 360), {"ratio": 700}, 400), ((640, 360), {"size": "320x240"}, 320), ((2208, 1242), {"ratio": 900}, 1920)],
)
def test_views_are_shrunk_to_fit_and_come_back_at_their_own_size(int8, coding, source, settings, widest):
    pair, boxes = stereo_pair(*source), ((Box(100, 100, 300, 200),), ())
    transmitter = Transmitter(coding=coding, backend=int8, **settings)
    (frame,) = pushed(Receiver(backend=int8), transmitter.encode(pair.left, pair.right, boxes=boxes))
    assert transmitter.report()["coded_size"][0] <= widest
    assert (frame.right.shape, frame.boxes) == (pair.right.shape, boxes)
    assert psnr_db(pair.right, frame.right) > 19
