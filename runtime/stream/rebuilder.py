"""Coded frames to finished ones, in two steps: decoding, which every frame needs, and finishing, for those shown."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...engines.bundle.bundle import shipped_bundles
from ..codec.choice import codec_of
from ..codec.protocol import Decoded, Decoder
from ..sound.listening import SoundListener
from ..values.frames import LinkFigures, ReceivedFrame
from ..wire.assembly import CodedFrame
from .networks import Networks
from .watching import Watcher

Unfinished = Callable[[bool], ReceivedFrame]
"""Finishes a decoded frame. It is told whether to hurry."""


class Rebuilder:
    def __init__(self, networks: Networks, watcher: Watcher, sound: SoundListener | None = None) -> None:
        self.watcher, self.sound = watcher, sound
        self.keeps_flow = False
        """Whether frames bring their optical flow, which a GPU must first copy."""
        self.on_rejected: Callable[[int], None] = lambda count: None
        """It is told how many pieces of each frame were damaged or forged."""
        self._networks = networks
        self._shipped = shipped_bundles()
        self._loaded = {codec.weights_id: (codec, runners) for codec, runners in networks.load_codecs().values()}
        self.weights_ids = [*self._loaded, *filter(None, self._shipped)]
        """Those of the streams that it can decode, with its own bundle's first."""
        self.decoders: dict[int, Decoder[Any]] = {}
        self.start_afresh()

    @property
    def decoder(self) -> Decoder[Any]:
        """For the streams of its own bundle's weights."""
        return self.decoders[self.weights_ids[0]]

    def start_afresh(self) -> None:
        self.decoders = {weights_id: codec.decoder(runners) for weights_id, (codec, runners) in self._loaded.items()}

    def decode(self, coded: CodedFrame) -> Unfinished | None:
        """None for a frame with nothing to show."""
        if (weights_id := coded.header.weights_id) not in self._loaded:
            self._load_shipped(weights_id)
        if coded.picture_type is not self._loaded[weights_id][0].picture_type:
            return None
        started_s, decoder = time.perf_counter(), self.decoders[weights_id]
        rejected, decoded = decoder.rejected, decoder.decode(coded)
        self.on_rejected(decoder.rejected - rejected)
        if decoded is None:
            return None
        return partial(self.finish, coded, decoder, decoded, time.perf_counter() - started_s)

    def finish(
        self, coded: CodedFrame, decoder: Decoder[Decoded], decoded: Decoded, decoding_s: float, hurried: bool
    ) -> ReceivedFrame:
        done = self._networks.start_frame(decoding_s)
        frame = self.watcher(decoder.finish(decoded, hurried=hurried))
        missing_share = 1 - len(coded.bodies) / coded.packet_count
        link = LinkFigures(coded.header.stream_id, coded.received_bytes, missing_share, coded.last_s, done())
        if self.keeps_flow and decoder.flow_px is not None:
            link = replace(link, flow_px=np.array(decoder.flow_px, np.float32))
        if self.sound:
            self.sound.saw(frame.time_s, coded.cues)
        return replace(frame, link=link)

    def _load_shipped(self, weights_id: int) -> None:
        backend = self._networks.backend.for_bundle(self._shipped[weights_id])
        codec, runners = codec_of(backend.bundle), self._networks.load(backend, f"{weights_id:08x}/")
        self._loaded[weights_id], self.decoders[weights_id] = (codec, runners), codec.decoder(runners)
