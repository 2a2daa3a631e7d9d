"""Stable Diffusion 1's UNet, which predicts the noise in the latents."""

from diffusers.models.attention_processor import Attention
from diffusers.models.unets.unet_2d_condition import UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional

from ..attention import agent_attention
from .latents import ROWS, picture_from_steps, steps_from_picture

_CELL = 4
"""One agent stands for a square of this side: 64 agents for a window's 16 x 64 tokens."""
_FULL_RESOLUTION = ("down_blocks.0.", "up_blocks.3.")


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
