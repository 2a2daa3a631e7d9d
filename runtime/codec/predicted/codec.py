"""Predicted coding: shrunk views in H.264, restored and enlarged by networks that the stream does not depend on."""

from ....engines.chains import Runners
from ...wire.packets import NO_WEIGHTS, PREDICTED, PictureBody, Slices
from .receiving import PredictedDecoder
from .sending import PredictedEncoder


class PredictedCodec:
    coding = PREDICTED
    picture_type: type[PictureBody] = Slices
    weights_id = NO_WEIGHTS

    def encoder(self, runners: Runners, views: int) -> PredictedEncoder:
        return PredictedEncoder(runners, views)

    def decoder(self, runners: Runners) -> PredictedDecoder:
        return PredictedDecoder(runners)
