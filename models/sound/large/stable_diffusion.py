"""Stable Diffusion 1's UNet, and the halves of its frozen VAE, whose tensors are named as in diffusers' AutoencoderKL.

Their latents are pictures, with pitch up the rows. The stages give one column for each step.
"""

from diffusers.models.attention_processor import Attention
from diffusers.models.autoencoders.vae import Decoder, Encoder
from diffusers.models.unets.unet_2d_condition import UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional

from ..layers import agent_attention

CHANNELS, ROWS = 4, 16
_CELL = 4
"""One agent stands for a square of this side: 64 agents for a window's 16 x 64 tokens."""
_FULL_RESOLUTION = ("down_blocks.0.", "up_blocks.3.")
LATENT_SCALE = 0.18215
_COLOURS, _WIDTHS, _LEVEL_BLOCKS = 3, (128, 256, 512, 512), 2


def picture_from_steps(steps: Tensor) -> Tensor:
    """[batch, steps, channels x rows] to [batch, channels, rows, steps]."""
    return steps.transpose(1, 2).reshape(steps.shape[0], CHANNELS, -1, steps.shape[1])


def steps_from_picture(picture: Tensor) -> Tensor:
    return picture.flatten(1, 2).transpose(1, 2)


class StableDiffusionUNet(nn.Module):
    """`by_agents` changes no weight: only the self-attention at the latents' full resolution."""

    def __init__(self, context_width: int, *, by_agents: bool = False) -> None:
        super().__init__()
        self.model = UNet2DConditionModel(cross_attention_dim=context_width)
        for name, layer in self.named_modules():
            if by_agents and name.removeprefix("model.").startswith(_FULL_RESOLUTION) and name.endswith(".attn1"):
                layer.set_processor(AgentProcessor())

    def forward(self, latents: Tensor, time: Tensor, context: Tensor) -> Tensor:
        return steps_from_picture(self.model(picture_from_steps(latents), time, context, return_dict=False)[0])


class AgentProcessor:
    """What diffusers calls in place of a layer's own attention. It passes the last two arguments, always as None."""

    def __call__(
        self, layer: Attention, tokens: Tensor, encoder_hidden_states: None = None, attention_mask: None = None
    ) -> Tensor:
        batch, width, head_width = tokens.shape[0], layer.inner_dim, layer.inner_dim // layer.heads
        queries, keys, values = (layer.get_submodule(name)(tokens) for name in ("to_q", "to_k", "to_v"))
        picture = queries.transpose(1, 2).reshape(batch, width, ROWS, -1)
        agents = functional.avg_pool2d(picture, _CELL).flatten(2).transpose(1, 2)

        def by_head(tensor: Tensor) -> Tensor:
            return tensor.reshape(batch, -1, layer.heads, head_width).transpose(1, 2)

        heads = agent_attention(by_head(queries), by_head(keys), by_head(values), by_head(agents), head_width)
        return layer.get_submodule("to_out.0")(heads.transpose(1, 2).reshape(batch, -1, width))


class PictureEncoder(nn.Module):
    """It takes a mel as a grey picture from 0 to 1, and gives the posterior's mean."""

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
