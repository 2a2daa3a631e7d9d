"""The codings that users choose from, and the codec that a bundle's weights are for. Nothing else asks which it is."""

import logging
import threading
from collections.abc import Sequence

from ...common.errors import SemlinkError, check_choice
from ...engines.bundle.bundle import Bundle
from ...engines.chains import Runners
from ...engines.parts.link import ENTROPY_TABLES
from ..wire import packets
from .independent.decoder import BlockDecoder
from .independent.encoder import BlockEncoder
from .independent.entropy import EntropyTables
from .paper import PaperCodec
from .predicted.receiving import PredictedDecoder
from .predicted.sending import PredictedEncoder
from .protocol import Codec

INDEPENDENT, PREDICTED = "independent", "predicted"
CODINGS = ("auto", PREDICTED, INDEPENDENT)
_log = logging.getLogger(__name__)


class IndependentCodec:
    """A learned block transform and a range coder. No frame or packet depends on another."""

    coding = packets.INDEPENDENT
    picture_type: type[packets.PictureBody] = packets.Patch

    def __init__(self, bundle: Bundle) -> None:
        self.weights_id = bundle.weights_id
        self.tables = EntropyTables.from_arrays(bundle.arrays(ENTROPY_TABLES))
        self._turn = threading.Lock()

    def encoder(self, runners: Runners, views: int) -> BlockEncoder:
        return BlockEncoder(runners, self.tables, views, self._turn)

    def decoder(self, runners: Runners) -> BlockDecoder:
        return BlockDecoder(runners, self.tables)


class PredictedCodec:
    """Shrunk views in H.264, restored and enlarged by networks that the stream does not depend on."""

    coding = packets.PREDICTED
    picture_type: type[packets.PictureBody] = packets.Slices
    weights_id = packets.NO_WEIGHTS

    def encoder(self, runners: Runners, views: int) -> PredictedEncoder:
        return PredictedEncoder(runners, views)

    def decoder(self, runners: Runners) -> PredictedDecoder:
        return PredictedDecoder(runners)


def codec_of(bundle: Bundle) -> Codec:
    factors = bundle.preset.paper_factors
    return PaperCodec(bundle.weights_id, factors) if factors else IndependentCodec(bundle)


def codings_for(bundle: Bundle, coding: str | None) -> tuple[str, ...]:
    """Those that a transmitter's choice may use, or for None, all that a receiver may meet."""
    if coding is not None:
        check_choice("coding", coding, CODINGS)
    if coding in (INDEPENDENT, PREDICTED):
        return (str(coding),)
    return (INDEPENDENT,) if coding and bundle.preset.paper_ratio else (INDEPENDENT, PREDICTED)


def sent_ratios(bundle: Bundle, asked: Sequence[float]) -> Sequence[float]:
    """What its own codec sends when it is asked for these. The paper's networks have one ratio."""
    return [bundle.preset.paper_ratio] if bundle.preset.paper_ratio else asked


def warn_of_unmet_budget(bundle: Bundle, ratio: float | None, bitrate: object = None) -> None:
    nominal = bundle.preset.paper_ratio
    if nominal and (bitrate or ratio not in (None, nominal)):
        _log.warning("The paper preset has no rate control. This bundle sends its nominal %dx.", nominal)


def require_block_codec(bundle: Bundle, subject: str) -> None:
    if bundle.preset.paper_ratio:
        raise SemlinkError(f"This measures {subject} of `edge`. Give an `edge` bundle.")
