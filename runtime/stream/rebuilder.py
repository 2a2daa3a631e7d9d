"""Coded frames to finished ones, in two steps: decoding, which every frame needs, and finishing, for those shown."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from ...engines.bundle.bundle import shipped_bundles
from ..codec.choice import codec_of
from ..codec.concealment.trust import MOST_MADE_UP
from ..codec.protocol import Allowed, Decoded, Decoder
from ..sound.listening import SoundListener
from ..values.frames import MAX_CAMERAS, LinkFigures, ReceivedFrame
from ..wire.assembly import Assembler, CodedFrame
from ..wire.packets import INDEPENDENT, Coding, FrameHeader
from .networks import Networks
from .watching import Watcher

Unfinished = Callable[[Allowed], ReceivedFrame]
"""Finishes a decoded frame. It is told how long that may take."""


_Codec = tuple[Coding, int]
"""With the id of its weights."""


class Tap(Protocol):
    """It is shown each frame after each of the two steps, in their threads, and must not wait."""

    def saw_coded(self, coded: CodedFrame, is_exact: bool) -> None:
        """`is_exact` says that it has decoded to the very pictures that the transmitter predicts from."""

    def saw_finished(self, frame: ReceivedFrame) -> None: ...


class Rebuilder:
    """It owns the assembler whose frames it is given, and tells that what its decoders lack."""

    def __init__(
        self,
        networks: Networks,
        watcher: Watcher,
        sound: SoundListener | None = None,
        admits: Callable[[FrameHeader], bool] | None = None,
    ) -> None:
        self.watcher, self.sound = watcher, sound
        self.keeps_flow = False
        """Whether frames bring their optical flow, which a GPU must first copy."""
        self.tap: Tap | None = None
        self._networks, self._shipped = networks, shipped_bundles()
        self._loaded = {(each[0].coding, each[0].weights_id): each for each in networks.load_codecs().values()}
        self.assembler = Assembler(
            [*(weights_id for _, weights_id in self._loaded), *filter(None, self._shipped)], admits
        )
        self._decoders: OrderedDict[str, dict[_Codec, Decoder[Any]]] = OrderedDict()
        self._grounded: dict[str, FrameHeader] = {}
        """Both by camera. This is its latest frame of which most came."""

    @property
    def decoder(self) -> Decoder[Any]:
        """For an unnamed camera's streams of its own bundle's weights."""
        return self._decoder("", next(iter(self._loaded)))

    def start_afresh(self) -> None:
        self._decoders.clear()

    def anticipate(self) -> None:
        """Let a decoder start on a frame that is still arriving."""
        if coded := self.assembler.arriving:
            decoder = self._decoders.get(coded.header.camera, {}).get((coded.header.coding, coded.header.weights_id))
            if anticipate := getattr(decoder, "anticipate", None):
                anticipate(coded)

    def decode(self, coded: CodedFrame) -> Unfinished | None:
        """None for a frame with nothing to show."""
        codec = coded.header.coding, coded.header.weights_id
        if codec not in self._loaded and codec[0] == INDEPENDENT and codec[1] in self._shipped:
            self._load_shipped(codec[1])
        if codec not in self._loaded or type(coded.picture) is not self._loaded[codec][0].picture_type:
            return None
        started_s, decoder = time.perf_counter(), self._decoder(coded.header.camera, codec)
        rejected, decoded = decoder.rejected, decoder.decode(coded)
        self.assembler.counts.rejected += decoder.rejected - rejected
        self.assembler.note_decoded(coded, wants_refresh=decoder.wants_refresh)
        if self.tap:
            self.tap.saw_coded(coded, not decoder.wants_refresh and decoder.rejected == rejected)
        if decoded is None or not (codec[0].is_predicted or self._has_enough(coded)):
            self.assembler.counts.withheld_frames += 1
            return None
        return partial(self.finish, coded, decoder, decoded, time.perf_counter() - started_s)

    def finish(
        self, coded: CodedFrame, decoder: Decoder[Decoded], decoded: Decoded, decoding_s: float, allowed: Allowed
    ) -> ReceivedFrame:
        done = self._networks.start_frame(decoding_s)
        frame = self.watcher(decoder.finish(decoded, allowed))
        missing_share = 1 - len(coded.bodies) / coded.packet_count
        figures = coded.header.stream_id, coded.received_bytes, missing_share, coded.last_s, done()
        link = LinkFigures(*figures, sequence=coded.header.number)
        if self.keeps_flow and decoder.flow_px is not None:
            link = replace(link, flow_px=np.array(decoder.flow_px, np.float32))
        if self.sound and (coded.cues or not frame.camera):
            self.sound.saw(frame.time_s, coded.cues)
        frame = replace(frame, link=link)
        if self.tap:
            self.tap.saw_finished(frame)
        return frame

    def _has_enough(self, coded: CodedFrame) -> bool:
        """A frame that stands alone may lack most of its picture only right after one that did not."""
        header = coded.header
        if coded.arrived_share >= 1 - MOST_MADE_UP:
            self._grounded[header.camera] = header
            return True
        last = self._grounded.get(header.camera)
        return last is not None and (last.stream_id, last.number + 1) == (header.stream_id, header.number)

    def _decoder(self, camera: str, codec: _Codec) -> Decoder[Any]:
        own = self._decoders.setdefault(camera, {})
        self._decoders.move_to_end(camera)
        if len(self._decoders) > MAX_CAMERAS:
            self._grounded.pop(self._decoders.popitem(last=False)[0], None)
        if codec not in own:
            own[codec] = self._loaded[codec][0].decoder(self._loaded[codec][1])
        return own[codec]

    def _load_shipped(self, weights_id: int) -> None:
        backend = self._networks.backend.for_bundle(self._shipped[weights_id])
        codec, runners = codec_of(backend.bundle), self._networks.load(backend, f"{weights_id:08x}/")
        self._loaded[codec.coding, weights_id] = codec, runners
