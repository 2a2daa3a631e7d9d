"""Training the networks of the vocoders."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engines.parts.sound import FFT_SAMPLES, HOP_SAMPLES
from ...runtime.sound.generation.vocoders import INVERTER_ROUNDS, NOTHING, griffin_lim
from ...runtime.sound.spectra import Colour, Floats
from ..loop import Phase, computing_in, quickest_dtype
from .data.clips import at_speed
from .lesson import Lesson

_CROP_FRAMES, _MARGIN_FRAMES = 32, 3
_SPEEDS = (0.8, 1.25)
"""They move the pitch, and the edge at which a lossy codec has cut the highest frequencies off."""
_ROUNDS_WITH_GRADIENT = 2
_WINDOWS_SAMPLES = (256, 512, 1024, 2048)
_FAINTEST = 3e-4
_MEL_WEIGHT = 0.7
_WAVEGRAD_FRAMES, _WAVEGRAD_MARGIN_FRAMES = 24, 4
_LOUDEST = 12.0
"""Digital silence lies under the mel's floor, and so beside it a whitened waveform has no bound."""


def inverter_phases(lesson: Lesson) -> list[Phase]:
    """The mel inverter learns first on true magnitudes, and then on what Griffin-Lim makes of its own."""
    clips, inverter = lesson.clips, lesson.request.placed(lesson.networks["mel_inverter"])
    dtype = quickest_dtype(lesson.request.device)
    samples, filters = _CROP_FRAMES * HOP_SAMPLES, lesson.tensor(clips.scale.filters)

    def crop(generator: np.random.Generator) -> Floats:
        played = at_speed(clips.samples(generator, 2 * samples), generator.uniform(*_SPEEDS))
        return played[:samples] * float(np.exp(generator.normal(-0.3, 0.6)))

    def attempt(generator: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """Return real waveforms, and the magnitudes that the network finds in their mels."""
        waveforms = [crop(generator) for _ in range(count)]
        mels = np.stack(list(map(clips.scale.mel, waveforms)))
        with computing_in(dtype):
            gains_db = inverter(lesson.tensor(mels))
        return lesson.tensor(waveforms), lesson.tensor(clips.scale.interpolated(mels)) * 10 ** (gains_db.float() / 20)

    def magnitude_loss(generator: np.random.Generator) -> Tensor:
        real, magnitudes = attempt(generator, 32)
        return _distance(magnitudes[:, _MARGIN_FRAMES:-_MARGIN_FRAMES], _inner_magnitudes(real))

    def waveform_loss(generator: np.random.Generator) -> Tensor:
        real, magnitudes = attempt(generator, 20)
        rounds = INVERTER_ROUNDS - _ROUNDS_WITH_GRADIENT
        made = lesson.tensor([griffin_lim(each, generator, NOTHING, rounds) for each in magnitudes.numpy(force=True)])
        for _ in range(_ROUNDS_WITH_GRADIENT):
            made = _with_magnitudes(made, magnitudes)
        inner = slice(_MARGIN_FRAMES * HOP_SAMPLES, -_MARGIN_FRAMES * HOP_SAMPLES)
        distances = [
            _distance(_spectra(made[:, inner], window).abs(), _spectra(real[:, inner], window).abs())
            for window in _WINDOWS_SAMPLES
        ]
        mel_error = _log_error(_inner_magnitudes(made) @ filters, _inner_magnitudes(real) @ filters, _FAINTEST / 3)
        return torch.stack(distances).mean() + _MEL_WEIGHT * mel_error

    def phase(name: str, steps: int, rate: float, loss: Callable[[np.random.Generator], Tensor]) -> Phase:
        return Phase(name, steps, [(inverter, rate)], loss, 0.02, by_muon=[inverter], muon_dtype=dtype)

    first, rest = lesson.request.steps // 2, lesson.request.steps - lesson.request.steps // 2
    return [phase("magnitudes", first, 3e-3, magnitude_loss), phase("waveforms", rest, 1.5e-3, waveform_loss)]


def _spectra(waveforms: Tensor, window_samples: int = FFT_SAMPLES) -> Tensor:
    """[clips, bins, frames]"""
    window = torch.hann_window(window_samples, device=waveforms.device)
    return torch.stft(waveforms, window_samples, window=window, return_complex=True)


def _inner_magnitudes(waveforms: Tensor) -> Tensor:
    """As the runtime lays them out, less the frames at a crop's edges."""
    return _spectra(waveforms)[:, 1:-1, _MARGIN_FRAMES : -_MARGIN_FRAMES - 1].abs().transpose(1, 2)


def _with_magnitudes(waveforms: Tensor, magnitudes: Tensor) -> Tensor:
    """A round of Griffin-Lim that passes gradients."""
    spectra = _spectra(waveforms)
    wanted = functional.pad(torch.cat([magnitudes, magnitudes[:, -1:]], 1), (1, 1)).transpose(1, 2)
    window = torch.hann_window(FFT_SAMPLES, device=waveforms.device)
    return torch.istft(spectra * (wanted / (spectra.abs() + 1e-6)), FFT_SAMPLES, window=window)


def _distance(made: Tensor, real: Tensor) -> Tensor:
    """Spectral convergence, which hears the loud bins, and the error of the logarithms, which hears all alike."""
    convergence = (made - real).flatten(1).norm(dim=1) / (real.flatten(1).norm(dim=1) + 0.1)
    return convergence.mean() + _log_error(made, real, _FAINTEST)


def _log_error(made: Tensor, real: Tensor, faintest: float) -> Tensor:
    return ((made + faintest).log() - (real + faintest).log()).abs().mean()


def vocoder_phases(lesson: Lesson) -> list[Phase]:
    """WaveGrad alone. The Griffin-Lim projection that makes it GLA-Grad is added only when it runs."""
    clips, vocoder, margin = lesson.clips, lesson.networks["vocoder"], _WAVEGRAD_MARGIN_FRAMES
    samples, count = (_WAVEGRAD_FRAMES + 2 * margin) * HOP_SAMPLES, 32 if lesson.is_edge else 4

    def example(generator: np.random.Generator) -> tuple[Floats, Floats]:
        waveform = clips.samples(generator, samples) * float(generator.choice([-1, 1]) * generator.uniform(0.5, 1.3))
        mel = clips.scale.mel(waveform)
        white = Colour(clips.scale.magnitudes(mel)).removed(waveform).clip(-_LOUDEST, _LOUDEST)
        return white[margin * HOP_SAMPLES : -margin * HOP_SAMPLES], mel[margin:-margin]

    def loss(generator: np.random.Generator) -> Tensor:
        clean, mel = map(lesson.tensor, zip(*(example(generator) for _ in range(count)), strict=True))
        angles = lesson.tensor(generator.uniform(0.01, 1.5, (count, 1)))
        noise = lesson.noise(clean, generator)
        predicted = vocoder(angles.cos() * clean + angles.sin() * noise, angles.cos()[:, 0], mel)
        return ((predicted - noise) / angles.cos()).square().mean()

    rate, by_muon = (3e-3, [vocoder]) if lesson.is_edge else (2e-4, [])
    return [Phase("vocoder", lesson.request.steps, [(vocoder, rate)], loss, 0.02, by_muon=by_muon)]
