"""The encoder and the decoder that a bundle's preset calls for."""

from collections.abc import Mapping

from ...common.errors import SemlinkError
from ...engines.bundle.bundle import ENTROPY_TABLES, Bundle
from ...engines.chains import Runners
from ...engines.runner import Runner
from .independent.decoder import Decoder
from .independent.encoder import Encoder
from .independent.tables import EntropyTables
from .paper import PaperDecoder, PaperEncoder


def encoder_for(bundle: Bundle, runners: Mapping[str, Runner], views: int) -> Encoder | PaperEncoder:
    factors = bundle.preset.paper_factors
    if factors and views == 1:
        raise SemlinkError("The paper's networks need two views. For one camera, use the `edge` preset.")
    return PaperEncoder(runners, factors) if factors else Encoder(runners, entropy_tables(bundle), views)


def decoder_for(bundle: Bundle, runners: Runners) -> Decoder | PaperDecoder:
    factors = bundle.preset.paper_factors
    return PaperDecoder(runners, factors) if factors else Decoder(runners, entropy_tables(bundle))


def entropy_tables(bundle: Bundle) -> EntropyTables:
    return EntropyTables.from_arrays(bundle.arrays(ENTROPY_TABLES))
