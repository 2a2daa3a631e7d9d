import itertools
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.engines.backend import open_backend
from semlink.engines.parts.sound import EDGE_SOUND, SOUND, SOUND_PRESETS
from semlink.runtime.sound.generation.windows import WindowPlanner
from semlink.runtime.sound.video import FrameSampler, VideoFeatures
from sound_support import RATE, moving_pictures


def planned(preset, steps, samples, chunk=5):
    """Each frame's features hold its own number."""
    planner, frames = WindowPlanner(preset, steps), int(samples / RATE * preset.video_fps) + 1
    for first in range(0, frames, chunk):
        numbers = np.arange(first, min(frames, first + chunk), dtype=np.float32)
        planner.add(first, numbers[:, None].repeat(2, 1), "rain")
        yield from planner.due(int(numbers[-1]))
    yield from planner.rest(samples)


@given(st.sampled_from([("edge", 16), ("edge", 32), ("edge", 128), ("diff-foley", 64)]), st.integers(1, 40 * RATE))
def test_windows_give_every_sample_once(layout, samples):
    preset = SOUND_PRESETS[layout[0]]
    windows = list(planned(preset, layout[1], samples))
    edges = [0, *(window.kept.stop for window in windows)]
    assert [window.kept for window in windows] == [range(*pair) for pair in itertools.pairwise(edges)]
    assert edges[-1] == samples
    assert [window.is_last for window in windows] == [False] * (len(windows) - 1) + [True]


@pytest.mark.parametrize("name", ["edge", "diff-foley"])
def test_ten_minutes_neither_drift_nor_take_more_memory(name):
    preset, held_bytes = SOUND_PRESETS[name], []
    tracemalloc.start()
    for window in planned(preset, preset.window_steps[1], 600 * RATE):
        sound_s, video_s = window.first_step * preset.step_samples / RATE, window.video[0, 0] / preset.video_fps
        assert abs(sound_s - video_s) <= 0.5 / preset.video_fps
        held_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held_bytes) < 100_000


def test_lost_features_are_filled_and_a_window_with_none_is_silent():
    planner = WindowPlanner(EDGE_SOUND, 16)
    planner.add(2, np.array([[1, 0], [1, 0]], np.float32), None)
    planner.add(6, np.array([[0, 1]], np.float32), "rain")
    first, *_, last = planner.rest(4 * RATE)
    assert first.video[5:8].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert set(first.prompts) == {"rain"}
    assert last.video is None


def test_features_in_chunks_equal_those_of_the_whole_video():
    backend = open_backend(precision="fp32", part=SOUND)
    encoder, pictures = backend.runner(backend.bundle.stages()["video_encoder"]), list(moving_pictures(23))
    features = VideoFeatures(EDGE_SOUND, encoder)
    chunks = [features.push(picture, number / EDGE_SOUND.video_fps) for number, picture in enumerate(pictures)]
    whole = encoder({"frames": np.stack(pictures[:1] * 5 + pictures + pictures[-1:] * 5)[None]})["video_features"]
    np.testing.assert_allclose(np.concatenate([*chunks, features.finish()]), whole[0, 5:-5], atol=1e-4)


def test_pictures_at_uneven_times_are_blended_and_held_over_a_gap():
    sampler = FrameSampler(10, (1, 1), blends=True)
    timed = [(0, 0.0), (100, 0.2), (40, 0.25), (240, 0.7)]
    levels = [
        frame[0, 0, 0] for level, time_s in timed for frame in sampler.push(np.full((2, 2, 3), level, np.uint8), time_s)
    ]
    assert levels == [0, 50, 100, 40, 40, 80, 160, 240]


@pytest.mark.parametrize("size", [(1920, 1080), (1241, 375), (193, 129), (191, 999), (50, 40)])
def test_a_picture_of_any_size_is_shrunk_whole_and_in_place(size):
    picture = cv2.resize(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8), size)
    (frame,) = FrameSampler(10, (64, 96), blends=True).push(picture, 0.0)
    exact = cv2.resize(picture, (96, 64), interpolation=cv2.INTER_AREA)
    # Halving an odd side moves the far edge by up to half a pixel.
    assert cv2.absdiff(frame, exact).mean() < cv2.absdiff(exact[1:], exact[:-1]).mean() / 2
