import numpy as np
import pytest
import scipy.linalg
from semlink.bench.sound.judging import f1, frechet_distance, inception_score, mean_kl, onset_counts, stft_distance


def test_the_inception_score_counts_the_classes_that_are_told_apart():
    assert inception_score(np.eye(5)) == pytest.approx(5)
    assert inception_score(np.full((5, 5), 0.2)) == pytest.approx(1)


def test_kl_is_from_the_first_to_the_second():
    assert mean_kl(np.array([[1.0, 0.0]]), np.array([[0.25, 0.75]])) == pytest.approx(np.log(4))


def test_the_frechet_distance_matches_the_matrix_root():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(50, 6)), 1 + random.normal(size=(70, 6)) @ random.normal(size=(6, 6))
    one, other = np.cov(first.T), np.cov(second.T)
    spread = np.trace(one + other - 2 * scipy.linalg.sqrtm(one @ other).real)
    assert frechet_distance(first, second) == pytest.approx(np.square(first.mean(0) - second.mean(0)).sum() + spread)


def test_an_onset_is_matched_once_and_within_125_ms():
    counts = onset_counts(np.array([0.9, 1.1, 2.13, 3.0]), np.array([1.0, 2.0, 3.1]))
    assert (counts.tolist(), f1([counts])) == ([2, 4, 3], pytest.approx(4 / 7))


def test_the_stft_distance_hears_level_and_not_sign():
    noise = np.random.default_rng(0).standard_normal(8000)
    assert stft_distance(-noise[:7936], noise) == 0
    assert stft_distance(noise / 2, noise) == pytest.approx(0.5 + np.log(2), abs=1e-4)
