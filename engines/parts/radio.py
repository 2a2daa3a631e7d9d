"""The channel codec, which turns a link's latents into symbols. It leaves the link's weights id alone."""

from ..stages import Stage
from .link import CELLS, REBUILT, TENSOR_NOTES, THUMBNAILS, CodecManifest, Preset, per
from .part import Lengths, Part, WeightsId, by_name

LEVELS_TABLE = "levels.npz"

_WHITENED, _STRENGTHS, _SENDING_GAINS, _ESTIMATES, _TRUST, _RECEIVING_GAINS = (
    per("block", name, 64)
    for name in ("whitened", "strengths", "sending_gains", "estimates", "trust", "receiving_gains")
)
_BLOCK_ERRORS = per("block", "block_errors", 3)
_PLANE = per("plane", "plane", 3, "uint8")
_PLANE_VALUES = per("plane", "plane_values", 9)
_RECEIVED_PLANE = per("plane", "received_plane", 3, "uint8")

_EDGE_STAGES = by_name(
    Stage("channel_encoder", "transmitter", (_WHITENED, _STRENGTHS), (_SENDING_GAINS,)),
    Stage("channel_decoder", "receiver", (_ESTIMATES, _TRUST), (_RECEIVING_GAINS,)),
    Stage("channel_restorer", "receiver", (CELLS, THUMBNAILS, _BLOCK_ERRORS), (REBUILT,), fp32_tolerance=1.0),
)
_PAPER_STAGES = by_name(
    Stage("channel_encoder", "transmitter", (_PLANE,), (_PLANE_VALUES,)),
    Stage("channel_decoder", "receiver", (_PLANE_VALUES,), (_RECEIVED_PLANE,), fp32_tolerance=1.0),
)


class RadioManifest(CodecManifest):
    """Its `weights_id` names all that symbols depend on: its own networks, and the link's."""

    part: str = "radio"
    link_id: WeightsId


class _RadioLayout(Preset):
    @property
    def stages(self) -> dict[str, Stage]:
        return _PAPER_STAGES if self.paper_ratio else _EDGE_STAGES

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        return _with_plane(super().usual_lengths(stage, pairs, size), "key")

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        shortest, longest = super().length_limits(stage, pairs, largest_size)
        return _with_plane(shortest, "global"), longest


def _with_plane(lengths: Lengths, unit: str) -> Lengths:
    """The networks of `paper` take its global latents, and then its larger key-area ones."""
    return lengths | {name.replace(unit, "plane"): length for name, length in lengths.items() if name.startswith(unit)}


_TENSOR_NOTES = TENSOR_NOTES | {
    "whitened": "The 64 latents after the means, each divided by its expected spread. About -4 to 4.",
    "strengths": "How much power each of those latents has, 0 to 1.",
    "sending_gains": "What each is multiplied by before it is sent, 0 to 3.",
    "estimates": "Those latents as they arrive, in the same unit.",
    "trust": "The share of signal in each, 0 to 1.",
    "receiving_gains": "What each is multiplied by on arrival, 0 to 3.",
    "block_errors": "Each block's expected RMS error, the share of that from noise, and its count of sent latents.",
    "plane": "The global or the key-area latents, 0 to 255.",
    "plane_values": "Nine analogue values for each of those cells, about -2 to 2.",
    "received_plane": "The latents again, 0 to 255.",
}
RADIO = Part(
    "radio",
    "channel codec",
    _RadioLayout.of,
    RadioManifest,
    tables={LEVELS_TABLE: ("transmitter", "receiver")},
    stream_weights=("weights_id", "another channel codec"),
    tensor_notes=_TENSOR_NOTES,
    unshipped={"paper": _RadioLayout(30)},
)
