"""Coded frames to finished ones, in two steps: decoding, which every frame needs, and finishing, for those shown."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..codec.choice import codec_of
from ..codec.protocol import Decoded, Decoder
from ..sound.listening import SoundListener
from ..values.frames import LinkFigures, ReceivedFrame
from ..wire.assembly import CodedFrame
from ..wire.packets import NO_WEIGHTS
from .networks import Networks
from .watching import Watcher

Unfinished = Callable[[bool], ReceivedFrame]
"""Finishes a decoded frame. It is told whether to hurry."""


class Rebuilder:
    def __init__(self, networks: Networks, watcher: Watcher, sound: SoundListener | None = None) -> None:
        self.watcher, self.sound = watcher, sound
        self.keeps_flow = False
        """Whether frames bring their optical flow, which a GPU must first copy."""
        self._networks = networks
        self._codec, self._runners = codec_of(networks.backend.bundle), networks.load(networks.backend)
        self.weights_ids = [self._codec.weights_id, NO_WEIGHTS]
        self.start_afresh()

    def start_afresh(self) -> None:
        self.decoder: Decoder[Any] = self._codec.decoder(self._runners)

    def decode(self, coded: CodedFrame) -> Unfinished | None:
        """None for a frame that holds no picture of its weights' codec."""
        if coded.picture_type is not self._codec.picture_type:
            return None
        started_s, decoder = time.perf_counter(), self.decoder
        if (decoded := decoder.decode(coded)) is None:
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
