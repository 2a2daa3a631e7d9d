"""Softmax attention, and agent attention in its place. Tensors are [batch, heads, tokens, head width]."""

from torch import Tensor

_AGENT_EXPONENT, _VALUE_SHARE = -0.15, 0.075
"""AgentSD's settings for a network that was trained with softmax attention."""


def softmax_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    return (queries * scale @ keys.transpose(-1, -2)).softmax(-1) @ values


def agent_attention(queries: Tensor, keys: Tensor, values: Tensor, agents: Tensor, head_width: int) -> Tensor:
    """A few agents, pooled from the queries, gather from all tokens and hand the result back."""
    gathered = softmax_attention(agents, keys, values, head_width**-0.5)
    return softmax_attention(queries, agents, gathered, head_width**_AGENT_EXPONENT) + _VALUE_SHARE * values
