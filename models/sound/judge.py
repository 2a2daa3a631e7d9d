"""The classifier that scores generated sound. It shares no weights, layers or spectrogram with the generator."""

import itertools

import torch
from torch import Tensor, nn

JUDGE = "judge"
"""The prefix of its tensors, and the name of its recipe."""
_FFT_SAMPLES, _HOP_SAMPLES, _BANDS = 512, 200, 56
_WIDTHS = (1, 16, 32, 64, 96)


def judged_spectrogram(waveform: Tensor) -> Tensor:
    """16 kHz, to [frames, bands] on HTK's mel scale, in units of 20 dB from the loudest."""
    window = torch.hamming_window(_FFT_SAMPLES)
    spectra = torch.stft(waveform, _FFT_SAMPLES, _HOP_SAMPLES, window=window, pad_mode="constant", return_complex=True)
    power = spectra.abs().square()
    bin_mels = torch.log1p(torch.linspace(0, 8000, len(power)) / 700)
    spacing = bin_mels[-1] / (_BANDS + 1)
    filters = (1 - (bin_mels[:, None] / spacing - torch.arange(1, _BANDS + 1)).abs()).clamp(min=0)
    levels = (power.T @ filters + 1e-10).log10() / 2
    return (levels - levels.max()).clamp(min=-3.5)


class Judge(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in itertools.pairwise(_WIDTHS):
            layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            self.blocks.extend([layer, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(outputs), nn.ReLU()])
        self.over_time = nn.Sequential(
            nn.Conv1d(4 * _WIDTHS[-1], 64, 3, padding=1, bias=False), nn.BatchNorm1d(64), nn.ReLU()
        )
        self.classify = nn.Linear(128, classes)

    def forward(self, spectrograms: Tensor) -> tuple[Tensor, Tensor]:
        """Return the classes' logits, and the embedding that they come from."""
        steps = self.over_time(self.blocks(spectrograms[:, None] + 1.5).transpose(2, 3).flatten(1, 2))
        embedding = torch.cat([steps.mean(2), steps.amax(2)], 1)
        return self.classify(embedding), embedding
