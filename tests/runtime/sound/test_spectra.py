import numpy as np
import pytest
from semlink.engines.backend import open_backend
from semlink.engines.parts.sound import SOUND
from semlink.runtime import SoundSettings
from semlink.runtime.sound.generation.generator import WindowGenerator
from semlink.runtime.sound.generation.vocoders import NOTHING, VOCODERS, griffin_lim
from semlink.runtime.sound.spectra import MelScale, filtered, onsets_s, stft, with_magnitudes
from sound_support import RATE, clicks, pitch_hz, rms, tone

DIFF_FOLEY = MelScale((125, 7600))


def test_the_transform_has_an_inverse():
    waveform = tone(440, 1.6) + 0.3 * tone(3001, 1.6)
    assert stft(waveform).shape == (100, 511)
    np.testing.assert_allclose(filtered(waveform, 0.5)[1024:-1024], waveform[1024:-1024] / 2, atol=1e-4)


@pytest.mark.parametrize("samples", [256, 1000, 64 * 256, 65 * 256 + 255])
def test_spectra_and_a_round_of_griffin_lim_are_those_of_numpys_transform(samples):
    random = np.random.default_rng(0)
    waveform, window = random.standard_normal(samples), np.hanning(1025)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, 512, "reflect"), 1024)[::256][:-1]
    spectra = np.fft.rfft(frames * window)[:, 1:-1]
    np.testing.assert_allclose(stft(waveform), spectra, atol=1e-4)
    magnitudes = random.random(spectra.shape)
    changed = np.fft.irfft(np.pad(magnitudes * np.exp(1j * np.angle(spectra)), ((0, 0), (1, 1))))
    places = np.add.outer(256 * np.arange(len(frames)), np.arange(1024)).ravel()
    summed, weights = (np.bincount(places, np.ravel(each * window)) for each in (changed, 0 * changed + window))
    kept = slice(512, 512 + 256 * len(frames))
    np.testing.assert_allclose(with_magnitudes(waveform, magnitudes), summed[kept] / weights[kept], atol=1e-5)
    assert not with_magnitudes(0 * waveform, magnitudes).any()


def test_the_mel_of_a_tone_is_in_slaneys_band_at_diff_foleys_level():
    # 1 kHz is mel 15 of 1.875 to 44.50, so it lies at corner 39.72, and band 39 peaks at corner 40.
    mel = DIFF_FOLEY.mel(tone(1000))[30]
    assert mel.argmax() == 39
    # The bins hold 128 and, on either side, 64. The band is 44.3 Hz wide, and weighs them 0.01, 0.72 and 0.59.
    assert mel[39] == pytest.approx((20 * np.log10((128 * 0.72 + 64 * 0.60) * 2 / 44.3) + 80) / 100, abs=0.003)
    assert DIFF_FOLEY.mel(np.zeros(RATE, np.float32)).max() == 0


def test_a_tone_comes_back_at_its_own_pitch():
    magnitudes = DIFF_FOLEY.magnitudes(DIFF_FOLEY.mel(tone(1000)))
    assert pitch_hz(griffin_lim(magnitudes, np.random.default_rng(0), NOTHING)) == pytest.approx(1000, abs=12)


@pytest.mark.parametrize("vocoder", VOCODERS)
@pytest.mark.parametrize("gain", [1.0, 0.05])
def test_a_vocoder_keeps_the_mel_and_the_loudness(vocoder, gain):
    generator = WindowGenerator(open_backend(part=SOUND), SoundSettings(vocoder=vocoder))
    real = np.float32(gain) * (clicks([0.2, 0.6], 1.024) + 0.1 * tone(300, 1.024))
    mel = generator.scale.mel(real)
    waveform = generator.waveform(mel, np.random.default_rng(0))
    assert (waveform.shape, waveform.dtype) == (real.shape, np.float32)
    assert 100 * np.abs(generator.scale.mel(waveform) - mel).mean() < 1.5
    assert rms(waveform) == pytest.approx(rms(real), rel=0.15)


def test_interpolating_a_flat_spectrums_mel_gives_it_back_with_its_gain():
    scale = MelScale((0, 8000))
    mel = ((20 * np.log10(np.full((1, 511), 0.5) @ scale.filters) + 80) / 100).astype(np.float32)
    np.testing.assert_allclose(scale.interpolated(mel, 20.0), 5, rtol=1e-4)


def test_onsets_are_found_once_and_on_time():
    np.testing.assert_allclose(onsets_s(DIFF_FOLEY.mel(clicks([0.5, 1.0, 2.2], 3))), [0.5, 1.0, 2.2], atol=0.033)
    assert not onsets_s(DIFF_FOLEY.mel(clicks([], 3))).size
