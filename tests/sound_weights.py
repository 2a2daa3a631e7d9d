"""Seeded random weights for the sound networks of `edge`, tame enough to sample from."""

import torch
from semlink.calibration.parts.sound import PROMPTS
from semlink.models.checkpoint import Checkpoint
from semlink.models.sound.edge.presets import edge_networks
from semlink.runtime.sound.text.prompts import word_key, words_of


def random_checkpoint(mixer="concat"):
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        networks = edge_networks(mixer)
        for weight in networks.parameters():
            # A layer that starts at zero would hide those before it.
            if not weight.any():
                weight.normal_(0, 0.02)
        networks["mel_decoder"].linear.weight.mul_(0.1)
        networks["mel_decoder"].linear.bias.fill_(0.4)
        keys = sorted(set(map(word_key, words_of(" ".join(PROMPTS)))))
        networks["text_encoder"].keys[-len(keys) :] = torch.tensor(keys)
    return Checkpoint(networks.state_dict(prefix="sound."), {"sound.unet": {"mixer": mixer}, "sound.alignment": {}})
