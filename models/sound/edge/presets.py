"""The sound networks of `edge`, at the sizes that its stages declare."""

from ..mixers import Mixer, MixerName
from ..networks import SoundNetworks
from ..wavegrad import EDGE_SIZE, WaveGrad
from .diffusion import Alignment, UNet
from .encoders import AudioEncoder, VideoEncoder, WordTable
from .mel import MelDecoder, MelEncoder, MelInverter

_FEATURE_WIDTH, _CONTEXT_WIDTH, _LATENT_CHANNELS, _STEP_MEL_FRAMES = 64, 128, 128, 4


def edge_networks(mixer: MixerName = "concat", *, agent_attention: bool = False) -> SoundNetworks:
    return SoundNetworks(
        {
            "video_encoder": VideoEncoder(_FEATURE_WIDTH),
            "audio_encoder": AudioEncoder(_FEATURE_WIDTH),
            "text_encoder": WordTable(_FEATURE_WIDTH),
            "mixer": Mixer(mixer, _FEATURE_WIDTH, _CONTEXT_WIDTH),
            "unet": UNet(_LATENT_CHANNELS, _CONTEXT_WIDTH, by_agents=agent_attention),
            "alignment": Alignment(_LATENT_CHANNELS, _FEATURE_WIDTH),
            "mel_encoder": MelEncoder(_LATENT_CHANNELS, _STEP_MEL_FRAMES),
            "mel_decoder": MelDecoder(_LATENT_CHANNELS, _STEP_MEL_FRAMES),
            "mel_inverter": MelInverter(),
            "vocoder": WaveGrad(EDGE_SIZE),
        }
    ).eval()
