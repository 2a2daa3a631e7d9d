"""The transmitter: stereo pairs in, packets out."""

import logging
import math
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.parts.sound import SOUND
from .codec.choice import INDEPENDENT
from .codec.protocol import Shot
from .detection.classes import ClassChoice
from .sound.sending import SoundSender
from .sound.text.captions import Captioner, ObjectCaptioner
from .sound.text.model_captions import ModelSource
from .stream.budget import Budget
from .stream.controller import Controller
from .stream.networks import Endpoint, Networks
from .values.calibration import Calibration
from .values.frames import (
    DEFAULT_FPS,
    MIN_SIDE_PX,
    Box,
    Image,
    StereoBoxes,
    check_calibration,
    check_fps,
    check_time,
    check_views,
    parse_size,
)
from .wire.packets import NO_WEIGHTS, Companion, End, FrameHeader, SoundCues, frame_packets, key_area_bodies
from .wire.parity import protected_packets
from .wire.repair.spans import SpanProtector

_LEAST_SOUND_BITRATE = 50e3
_log = logging.getLogger(__name__)


class Transmitter(Endpoint):
    """Codes one stream. Use it from one thread at a time.

    The budget is either `ratio`, raw 24-bit bytes over bytes sent (default 30), or `bitrate`, in bits a second.
    `fps` times the pairs that have no time of their own. `regions` are key areas in both views of every frame, on
    top of any others.

    `coding` is "independent", "predicted", or "auto" to choose by the budget. `size` caps the size at which views are
    coded. `detector` is a YOLO file of your own, or "none", and `classes` chooses among its classes and weights them.

    With `sound`, the stream also carries the left view's features and a text, from which a receiver generates sound.
    The text is `prompt`, or without one what `captioner` says, by default about the detector's objects.

    `expected_loss` is the share of packets that error correction is to make good, inside the budget. By default it
    follows what a receiver reports, and protects boxes and key areas against 10% at the least; 0 sends none.
    With `mono`, only the left view is sent.
    """

    def __init__(
        self,
        *,
        ratio: float | None = None,
        bitrate: float | str | None = None,
        coding: str = "auto",
        size: str | Sequence[int] | None = None,
        fps: float = DEFAULT_FPS,
        regions: Sequence[Box] = (),
        detector: str | os.PathLike[str] | None = None,
        classes: ClassChoice | None = None,
        expected_loss: float | None = None,
        mono: bool = False,
        sound: bool = False,
        prompt: str | None = None,
        captioner: Captioner | ModelSource | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        check_fps(fps)
        self.fps, self.budget = fps, Budget(ratio, bitrate, fps, expected_loss)
        self._pairs, self._spans = 0, SpanProtector()
        self.link_report: dict[str, object] = {}
        """What the link says of itself."""
        self._views = 1 if mono else 2
        if not sound and (prompt is not None or captioner):
            raise SemlinkError("A prompt or a captioner is for sound. Add --sound, or sound=True.")
        if sound and (self.budget.bitrate or math.inf) < _LEAST_SOUND_BITRATE:
            raise SemlinkError(f"Sound needs a bitrate of {_LEAST_SOUND_BITRATE / 1e3:.0f}k or more.")
        largest = None if size is None else parse_size(size)
        self.networks = networks = Networks(open_backend(backend, bundle, precision), "transmitter")
        self._codecs = networks.load_codecs(coding)
        encoders = {name: codec.encoder(own, self._views, largest) for name, (codec, own) in self._codecs.items()}
        self._controller = Controller(encoders, self._views, largest)
        self.key_areas = networks.key_area_finder(regions, detector, classes, mono=mono)
        self._sound = None
        if sound:
            self._sound = SoundSender(networks.backend.sibling(SOUND), prompt, captioner or ObjectCaptioner())
            networks.runners["video_encoder"] = self._sound.encoder
            self.budget.closing_bytes = self._sound.most_closing_bytes
        self._cues: list[SoundCues] = []
        """Those that wait for the next frame that is sent."""
        nominal = networks.backend.bundle.preset.fixed_ratio
        if nominal and INDEPENDENT in self._codecs and (bitrate or ratio not in (None, nominal)):
            _log.warning("The paper preset has no rate control. This bundle sends its nominal %dx.", nominal)
        self._header = FrameHeader(secrets.randbits(32), NO_WEIGHTS, 0, 0, MIN_SIDE_PX, MIN_SIDE_PX)

    def encode(
        self,
        left: Image,
        right: Image,
        *,
        time_s: float | None = None,
        boxes: StereoBoxes | None = None,
        calibration: Calibration | None = None,
    ) -> list[bytes]:
        """Return the packets of one pair of uint8 RGB views [height, width, 3], or none if its budget is too thin.

        `boxes`, the key areas of the left and of the right view, take the place of the detector's.
        `time_s`, the capture time, defaults to the frame's number over `fps`. A `calibration` travels with the pair.
        """
        right = left if self._views == 1 else right
        check_calibration(calibration)
        check_views(left, right)
        time_s = self._pairs / self.fps if time_s is None else time_s
        check_time(time_s)
        done, (height, width) = self.networks.start_frame(), left.shape[:2]
        self._pairs += 1
        budget = self.budget.for_frame(time_s, self._views * left.size, self._controller.least_bytes(width, height))
        if budget is None:
            self._cues += self._sound.push(left, time_s, ()) if self._sound else ()
            return []
        find_boxes = partial(self.key_areas.start, left, right, time_s, boxes)
        companions = partial(self._companions, left, time_s, calibration, budget.share_bytes)
        picture = self._controller.encode(Shot(left, right, find_boxes, companions), budget)
        weights_id, time_us = self._codecs[str(self._controller.coding)][0].weights_id, round(time_s * 1e6)
        self._header = replace(self._header, weights_id=weights_id, time_us=time_us, width=width, height=height)
        if picture.protection:
            packets = protected_packets(self._header, picture.key, picture.background, picture.protection)
        else:
            limits = budget.parity_share, budget.most_bytes, budget.packet_extra_bytes
            packets = self._spans.packets(self._header, picture.key, *limits)
        if self.budget.cost_bytes(packets) > budget.most_bytes:
            self._controller.break_chain()
            self.budget.skip()
            return []
        done()
        return self._sent(packets)

    def set_prompt(self, prompt: str | None) -> None:
        """Change what is to be heard, from the next frames on. None goes back to captions. Any thread may call it."""
        if self._sound is None:
            raise SemlinkError("A prompt is for sound. Make the transmitter with sound=True.")
        self._sound.set_prompt(prompt)

    def flush(self) -> list[bytes]:
        """Return the packets that were waiting for later frames: with sound, the features of the last half second."""
        bodies, self._cues = [*self._cues, *(self._sound.finish() if self._sound else ())], []
        if not bodies:
            return []
        # They take a frame's number, and a decoder takes that gap for a loss.
        self._controller.break_chain()
        return self._sent(frame_packets(self._header, bodies))

    def finish(self) -> bytes:
        """Return the packet that tells a receiver that the stream is over."""
        self._controller.break_chain()
        self.budget.spend(packets := frame_packets(self._header, [End()]))
        return packets[0]

    def report(self) -> dict[str, object]:
        sound = {"sound": self._sound.report()} if self._sound else {}
        return {
            **super().report(),
            **self.budget.report(),
            **self._controller.report(),
            "detector": self.key_areas.report(),
            **self.link_report,
            **sound,
        }

    def _sent(self, packets: list[bytes]) -> list[bytes]:
        self._header = replace(self._header, number=self._header.number + 1)
        self.budget.spend(packets)
        return packets

    def _companions(
        self, left: Image, time_s: float, calibration: Calibration | None, share_bytes: int, boxes: StereoBoxes
    ) -> list[Companion]:
        cues, self._cues = [*self._cues, *(self._sound.push(left, time_s, boxes[0]) if self._sound else ())], []
        return [*key_area_bodies(boxes, share_bytes), *cues, *([calibration] if calibration else [])]
