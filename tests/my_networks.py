"""Two networks as a user would write them, with nothing from semlink. `semlink stages` gave their tensors."""

import torch
from torch import nn


class MySpyNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(6, 16, 4, stride=2, padding=1), nn.ReLU(), nn.Conv2d(16, 2, 3, padding=1))

    def forward(self, thumbnails):
        views = thumbnails.permute(0, 3, 1, 2) * (1 / 255)
        others = torch.stack([views[1::2], views[0::2]], 1).flatten(0, 1)
        return self.layers(torch.cat([views, others], 1)).permute(0, 2, 3, 1)


class MyVocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_mel, self.from_waveform = nn.Linear(128, 256), nn.Linear(256, 256)

    def forward(self, waveform, signal_level, mel):
        frames = waveform.reshape(mel.shape[0], -1, 256)
        noise = frames + 0.1 * torch.tanh(self.from_mel(mel) + self.from_waveform(frames))
        return noise.flatten(1) * (1 - signal_level[:, None] ** 2).sqrt()
