import numpy as np
import pytest
from semlink.runtime.sound.generation.joining import CEILING, limited
from sound_support import RATE, tone


@pytest.mark.parametrize("samples", [1, 63, 64, 5000])
def test_no_peak_gets_through_wherever_it_is(samples):
    random = np.random.default_rng(samples)
    for place in (0, samples - 1, *random.integers(samples, size=20)):
        waveform = random.normal(0, 0.1, samples).astype(np.float32)
        waveform[place] = 50
        assert np.abs(limited(waveform)).max() == pytest.approx(CEILING, abs=1e-5)


def test_quiet_sound_is_left_as_it_is():
    np.testing.assert_allclose(limited(tone(500)), tone(500), atol=1e-6)


def test_a_loud_burst_gains_no_overtones():
    burst = tone(500, 1) * np.hanning(RATE) ** 8
    powers = np.abs(np.fft.rfft(limited(5 * burst / burst.max()))) ** 2
    assert powers[1000:].sum() < 1e-6 * powers.sum()
