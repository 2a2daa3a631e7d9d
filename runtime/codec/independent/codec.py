"""Independent coding: a learned block transform and a range coder. No frame or packet depends on another."""

import threading

from ....engines.bundle.bundle import Bundle
from ....engines.chains import Runners
from ....engines.parts.link import ENTROPY_TABLES
from ...wire.packets import INDEPENDENT, Patch, PictureBody
from .decoder import BlockDecoder
from .encoder import BlockEncoder
from .tables import EntropyTables


class IndependentCodec:
    coding = INDEPENDENT
    picture_type: type[PictureBody] = Patch

    def __init__(self, bundle: Bundle) -> None:
        self.weights_id = bundle.weights_id
        self.tables = EntropyTables.from_arrays(bundle.arrays(ENTROPY_TABLES))
        self._turn = threading.Lock()

    def encoder(self, runners: Runners, views: int) -> BlockEncoder:
        return BlockEncoder(runners, self.tables, views, self._turn)

    def decoder(self, runners: Runners) -> BlockDecoder:
        return BlockDecoder(runners, self.tables)
