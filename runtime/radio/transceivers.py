"""The two ends of a link of symbols."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.errors import SemlinkError
from ...engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ...engines.bundle.bundle import Bundle
from ...engines.chains import Runners
from ...engines.parts.radio import LEVELS_TABLE, RADIO
from ...engines.stages import Side
from ..codec.choice import sent_ratios, warn_of_unmet_budget
from ..codec.protocol import WHOLE, Allowed
from ..detection.classes import ClassChoice
from ..inputs.names import Paths
from ..objects import Finder
from ..stream.budget import DEFAULT_RATIO
from ..stream.networks import Endpoint, Networks
from ..stream.rebuilder import Unfinished
from ..stream.watching import Watcher
from ..support.events import Warnings
from ..support.statistics import Recent
from ..values import frames
from ..values.calibration import Calibration
from ..values.frames import DEFAULT_FPS, Box, Image, ReceivedFrame, StereoBoxes, StereoPair
from .channel import checked_symbols
from .codecs import EdgeCodec, PaperCodec
from .modem import Burst, Demodulator, Heading, Message, modulate, overhead_symbols, quick_length

BITS_PER_SYMBOL = 4
"""What LDPC 2/3 with 64-QAM carries. A ratio gets the symbols that a digital stream at that ratio would take."""
_SMALLEST_RATIO = 4.0
"""Here every latent is sent."""
_FEWEST_SYMBOLS = 256


def codec_for(radio: Bundle, runners: Runners) -> EdgeCodec | PaperCodec:
    factors = radio.preset.paper_factors
    return PaperCodec(runners, factors) if factors else EdgeCodec(runners, radio.arrays(LEVELS_TABLE)["levels"])


def symbols_at(ratio: float, view: Image) -> int:
    return int(2 * view.size * 8 / BITS_PER_SYMBOL / ratio)


class _RadioEnd(Endpoint):
    def __init__(
        self, side: Side, bundle: str | os.PathLike[str] | None, backend: str | Backend, precision: str
    ) -> None:
        link = open_backend(backend, bundle, precision)
        radio, self.networks = link.sibling(RADIO), Networks(link, side)
        self._radio, runners = radio.bundle, self.networks.load(link) | self.networks.load(radio)
        self._codec = codec_for(self._radio, runners)
        self._symbols = 0

    def report(self) -> dict[str, object]:
        return {**super().report(), "symbols": self._symbols, "bytes": self._symbols * BITS_PER_SYMBOL // 8}


class RadioTransmitter(_RadioEnd):
    """Codes pairs as complex symbols with a mean power of 1. Use it from one thread at a time.

    A pair takes as many symbols as a stream at `ratio` (default 30) does with LDPC 2/3 and 64-QAM.
    `regions` are key areas in both views of every frame, on top of any others.
    """

    def __init__(
        self,
        *,
        ratio: float | None = None,
        fps: float = DEFAULT_FPS,
        regions: Sequence[Box] = (),
        detector: str | os.PathLike[str] | None = None,
        classes: ClassChoice | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        if ratio is not None and not _SMALLEST_RATIO <= ratio < math.inf:
            raise SemlinkError(f"For symbols, the ratio must be a number from {_SMALLEST_RATIO:g} up; got {ratio:g}.")
        frames.check_fps(fps)
        self._ratio, self.fps = ratio or DEFAULT_RATIO, fps
        super().__init__("transmitter", bundle, backend, precision)
        self.key_areas = self.networks.key_area_finder(regions, detector, classes)
        warn_of_unmet_budget(self._radio, ratio)
        self._raw_bits, self._warn_once = 0, Warnings(once=True)

    def encode(
        self,
        left: Image,
        right: Image,
        *,
        time_s: float | None = None,
        boxes: StereoBoxes | None = None,
        calibration: Calibration | None = None,
        number: int | None = None,
        time_ns: int | None = None,
    ) -> NDArray[np.complex64]:
        """Return the symbols of one pair. The arguments are those of `Transmitter.encode`."""
        return self.code(StereoPair(left, right, time_s, calibration, number, time_ns, boxes=boxes))

    def code(self, pair: StereoPair) -> NDArray[np.complex64]:
        pair = frames.stamped_pair(pair, self.networks.frames, self.fps, mono=False)
        left, right, time_ns = pair.left, pair.right, pair.time_ns or 0
        frames.check_codable(left, "a radio's symbols")
        done = self.networks.start_frame()
        height, width = left.shape[:2]
        boxes = self.key_areas.start(left, right, time_ns / 10**9, cast("StereoBoxes | None", pair.boxes))()
        budget, message = symbols_at(self._ratio, left), Message(boxes, pair.calibration).to_bytes()
        overhead = overhead_symbols(len(message) + self._codec.description_bytes(width, height, budget))
        if budget < (least := overhead + _FEWEST_SYMBOLS) and not sent_ratios(self._radio, ()):
            self._warn_once("raised", f"A budget of {budget} symbols a frame is raised to the minimum, {least}.")
        count = 2 * quick_length(max(budget, least) - overhead)
        description, values = self._codec.encode(left, right, boxes, budget, count)
        heading = Heading(self._radio.weights_id, (pair.number or 0) % 2**32, time_ns, width, height)
        symbols = modulate(heading, message + description, values)
        done()
        self._symbols += len(symbols)
        self._raw_bits += 2 * 8 * left.size
        return symbols

    def report(self) -> dict[str, object]:
        ratio = round(self._raw_bits / BITS_PER_SYMBOL / self._symbols, 2) if self._symbols else None
        return {**super().report(), "ratio": ratio}


class RadioReceiver(_RadioEnd):
    """Rebuilds pairs from symbols, which it may join anywhere. Use it from one thread at a time."""

    def __init__(
        self,
        *,
        objects: bool | Finder = False,
        calib: Calibration | Paths | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        super().__init__("receiver", bundle, backend, precision)
        self.watcher = Watcher(objects, calib, self.networks.object_finder)
        self.demodulator = Demodulator()
        self._snrs_db = Recent()
        self._malformed = 0

    def push(self, symbols: ArrayLike, gains: ArrayLike | None = None) -> list[ReceivedFrame]:
        """Take any number of symbols, with each one's gain if the channel fades, and return the finished frames."""
        return [finish(WHOLE) for finish in self.decode(symbols, gains)]

    def report(self) -> dict[str, object]:
        snr_db = (median_db := self._snrs_db.percentile(50)) and round(median_db, 1)
        return {
            **super().report(),
            **self.watcher.report(),
            "lost_frames": self.demodulator.lost + self._malformed,
            "frames_with_dropped_samples": self.demodulator.shortened,
            "snr_db": snr_db,
        }

    def decode(self, symbols: ArrayLike, gains: ArrayLike | None) -> Iterator[Unfinished]:
        """Only the networks show whether a burst holds a picture, so finding its objects is all that is left."""
        received = checked_symbols(symbols)
        known = np.ones_like(received) if gains is None else checked_symbols(gains, "gains")
        if len(known) != len(received):
            raise SemlinkError(f"Each symbol needs one gain; got {len(received)} symbols and {len(known)} gains.")
        self._symbols += len(received)
        bursts = self.demodulator.push(received, known)
        started_s = time.perf_counter()
        for burst in bursts:
            if frame := self._frame(burst):
                self._snrs_db.add(burst.snr_db)
                yield partial(self._finish, frame, time.perf_counter() - started_s)
            else:
                self._malformed += 1
            started_s = time.perf_counter()

    def _finish(self, frame: ReceivedFrame, decoding_s: float, allowed: Allowed) -> ReceivedFrame:
        done = self.networks.start_frame(decoding_s)
        frame = self.watcher(frame)
        done()
        return frame

    def _frame(self, burst: Burst) -> ReceivedFrame | None:
        heading = burst.heading
        if heading.weights_id != self._radio.weights_id:
            raise SemlinkError(
                f"These symbols were made with the weights {heading.weights_id:08x}, and this bundle's channel codec "
                f"has {self._radio.manifest.weights_id}. Give --bundle the transmitter's."
            )
        if (message := Message.parse(burst.message)) is None:
            return None
        width, height = heading.width, heading.height
        views = self._codec.decode(width, height, message.boxes, message.description, burst.values, burst.noise_power)
        if views is None:
            return None
        left, right = (np.ascontiguousarray(view[:height, :width]) for view in views)
        frame = ReceivedFrame(left, right, heading.number, heading.time_ns / 10**9, message.boxes, burst.blank_share)
        return replace(frame, calibration=message.calibration, time_ns=heading.time_ns)
