"""The codings that users choose from, and the codec that a bundle's weights are for."""

from ...engines.bundle.bundle import Bundle
from .independent.codec import IndependentCodec
from .paper import PaperCodec
from .protocol import Codec

INDEPENDENT, PREDICTED = "independent", "predicted"
CODINGS = ("auto", PREDICTED, INDEPENDENT)


def codec_of(bundle: Bundle) -> Codec:
    factors = bundle.preset.paper_factors
    return PaperCodec(bundle.weights_id, factors) if factors else IndependentCodec(bundle)
