"""The sound networks of `paper` and `diff-foley`, with random weights.

To fill them from a checkpoint, build them under `torch.device("meta")` and load with `assign=True`.
"""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..mixers import Mixer, MixerName
from ..networks import SoundNetworks
from ..wavegrad import FULL_SIZE, WaveGrad
from .classifier import HalfUNet
from .embedder import POSITIONS, Embedder
from .encoders.cnn14 import Cnn14
from .encoders.slowonly import SlowOnly
from .encoders.text import T5TextEncoder
from .pretrained import FLAN_T5_BASE, load_text_model, load_vae, text_config, tokenizer_json
from .unet import StableDiffusionUNet
from .vae import PictureDecoder, PictureEncoder

__all__ = ["diff_foley_networks", "load_text_model", "load_vae", "paper_networks", "text_config", "tokenizer_json"]

_FEATURE_WIDTH, _CONTEXT_WIDTH = 512, 768


def paper_networks(
    mixer: MixerName = "concat", text_config: Mapping[str, Any] | None = None, *, agent_attention: bool = False
) -> SoundNetworks:
    """`text_config` holds the settings of a T5Config, by default those of flan-t5-base."""
    return SoundNetworks(
        {
            **_common(agent_attention=agent_attention, embedded_classifier=True),
            "text_encoder": T5TextEncoder(text_config or FLAN_T5_BASE, _FEATURE_WIDTH),
            "mixer": Mixer(mixer, _FEATURE_WIDTH, _CONTEXT_WIDTH, positions=POSITIONS),
            "vocoder": WaveGrad(FULL_SIZE),
        }
    ).eval()


def diff_foley_networks(*, agent_attention: bool = False, embedded_classifier: bool = False) -> SoundNetworks:
    """With `embedded_classifier`, the classifier sees the video as it did in training, not as in Diff-Foley's demo."""
    common = _common(agent_attention=agent_attention, embedded_classifier=embedded_classifier)
    return SoundNetworks({**common, "mixer": Embedder(_FEATURE_WIDTH, _CONTEXT_WIDTH)}).eval()


def _common(*, agent_attention: bool, embedded_classifier: bool) -> dict[str, nn.Module]:
    return {
        "video_encoder": SlowOnly(_FEATURE_WIDTH),
        "audio_encoder": Cnn14(_FEATURE_WIDTH),
        "unet": StableDiffusionUNet(_CONTEXT_WIDTH, by_agents=agent_attention),
        "alignment": HalfUNet(_FEATURE_WIDTH, embedded=embedded_classifier),
        "mel_encoder": PictureEncoder(),
        "mel_decoder": PictureDecoder(),
    }
