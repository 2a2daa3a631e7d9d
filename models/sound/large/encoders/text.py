"""CVALP's text encoder: a frozen Flan-T5, the mean over a prompt's tokens, and a projection that trains."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from transformers import T5Config, T5EncoderModel

from ...layers import unit_length

_MASKED_SCORE = -30_000.0
"""Finite in FP16, so that a prompt with no tokens gives no NaN."""
_HEADROOM = 32.0
"""Flan-T5's feed-forward layers give over 100,000, and FP16 ends at 65,504. A power of two loses nothing in FP32."""


class T5TextEncoder(nn.Module):
    def __init__(self, config: Mapping[str, Any], feature_width: int) -> None:
        super().__init__()
        sizes = T5Config(**{**config, "dropout_rate": 0.0, "attn_implementation": "eager"})
        # The stack alone, since the model around it holds the table of tokens under a second name.
        self.t5 = T5EncoderModel(sizes).encoder.requires_grad_(False)
        for name, layer in self.t5.named_modules():
            if name.endswith(".wo"):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0] / _HEADROOM)
                # Calibration would take a product into FP16 with the layer, and leaves a quotient in FP32.
                layer.register_forward_hook(lambda _, inputs, outputs: outputs / (1 / _HEADROOM))
        self.projection = nn.Linear(sizes.d_model, feature_width)

    def forward(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        # transformers takes a mask of four axes as it is. From two it would make one in ways that do not trace.
        scores = _MASKED_SCORE * (1 - token_mask[:, None, None])
        states = self.t5(input_ids=tokens, attention_mask=scores).last_hidden_state
        mask = token_mask[:, :, None]
        count = mask.sum(1, keepdim=True)
        mean = (states * mask).sum(1, keepdim=True) / count.clamp(min=1)
        return (unit_length(self.projection(mean)) * count.clamp(max=1))[:, 0]
