"""The halves of Stable Diffusion's frozen VAE, which takes a mel as a grey picture from 0 to 1.

Their tensors have the names that they have in diffusers' AutoencoderKL.
"""

from diffusers.models.autoencoders.vae import Decoder, Encoder
from torch import Tensor, nn

from .latents import CHANNELS, picture_from_steps, steps_from_picture

LATENT_SCALE = 0.18215
_COLOURS, _WIDTHS, _LEVEL_BLOCKS = 3, (128, 256, 512, 512), 2


class PictureEncoder(nn.Module):
    """It gives the posterior's mean."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(_COLOURS, CHANNELS, ("DownEncoderBlock2D",) * len(_WIDTHS), _WIDTHS, _LEVEL_BLOCKS)
        self.quant_conv = nn.Conv2d(2 * CHANNELS, 2 * CHANNELS, 1)
        self.requires_grad_(False)

    def forward(self, mel: Tensor) -> Tensor:
        picture = mel.transpose(1, 2)[:, None].repeat(1, _COLOURS, 1, 1)
        return steps_from_picture(self.quant_conv(self.encoder(picture))[:, :CHANNELS]) * LATENT_SCALE


class PictureDecoder(nn.Module):
    """It keeps the first colour, as Diff-Foley does."""

    def __init__(self) -> None:
        super().__init__()
        self.post_quant_conv = nn.Conv2d(CHANNELS, CHANNELS, 1)
        self.decoder = Decoder(CHANNELS, _COLOURS, ("UpDecoderBlock2D",) * len(_WIDTHS), _WIDTHS, _LEVEL_BLOCKS)
        self.requires_grad_(False)

    def forward(self, latents: Tensor) -> Tensor:
        return self.decoder(self.post_quant_conv(picture_from_steps(latents / LATENT_SCALE)))[:, 0].transpose(1, 2)
