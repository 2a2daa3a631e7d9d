"""The transmitter: stereo pairs in, packets out."""

import logging
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.parts.sound import SOUND
from .codec.choice import INDEPENDENT
from .codec.protocol import Shot
from .detection.classes import ClassChoice
from .sound.sending import SoundSender
from .sound.text.captions import Captioner, ObjectCaptioner
from .sound.text.model_captions import ModelSource
from .stream.budget import Budget, check_budget, parse_bitrate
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
    check_camera_name,
    check_fps,
    check_frame_ids,
    check_number,
    check_views,
    exact_time_ns,
    parse_size,
)
from .wire.header import MAX_SEQUENCE
from .wire.packets import (
    Companion,
    End,
    FrameHeader,
    FrameIds,
    SoundCues,
    frame_packets,
    header_extra_bytes,
    key_area_bodies,
)
from .wire.parity import protected_packets
from .wire.repair.spans import SpanProtector

_LEAST_SOUND_BITRATE = 50e3
_NEXT_STREAM = 0x80
"""A stream that has used up its numbers goes on under an id that differs in this bit."""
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
    With `mono`, only the left view is sent. `camera` is a name for the receiver to know it by.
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
        camera: str = "",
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
        self._has_sound = sound
        if bitrate is not None:
            self.bitrate = bitrate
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
        first, name = next(iter(self._codecs.values()))[0], camera and check_camera_name(camera)
        self._header = FrameHeader(
            secrets.randbits(32), first.weights_id, 0, 0, MIN_SIDE_PX, MIN_SIDE_PX, first.coding, name
        )

    @property
    def bitrate(self) -> float | None:
        """Bits a second, or None under a ratio. It may be set between frames."""
        return self.budget.bitrate

    @bitrate.setter
    def bitrate(self, bitrate: float | str) -> None:
        self.budget.bitrate = self._checked_bitrate(bitrate)

    def encode(
        self,
        left: Image,
        right: Image,
        *,
        time_s: float | None = None,
        boxes: StereoBoxes | Sequence[Box] | None = None,
        calibration: Calibration | None = None,
        number: int | None = None,
        time_ns: int | None = None,
        frame_ids: tuple[str, str] | None = None,
    ) -> list[bytes]:
        """Return the packets of one pair of uint8 RGB views [height, width, 3], or none if its budget is too thin.

        `boxes`, the key areas of the left and of the right view, take the place of the detector's. With `mono`,
        one list will do. `time_s`, the capture time, defaults to the pair's place over `fps`, and `time_ns` gives it
        exactly. `number` defaults to its place. A `calibration` and `frame_ids` travel with the pair.
        """
        right = left if self._views == 1 else right
        if self._views == 1 and isinstance(boxes, Sequence) and all(isinstance(box, Box) for box in boxes):
            boxes = cast("Sequence[Box]", boxes), ()
        check_calibration(calibration)
        check_views(left, right)
        time_ns = exact_time_ns(self._pairs / self.fps if time_s is None else time_s, time_ns)
        time_s, number = time_ns / 10**9, check_number(self._pairs if number is None else number)
        standing = [each for each in (calibration, frame_ids and FrameIds(check_frame_ids(frame_ids))) if each]
        if self._header.number == MAX_SEQUENCE:
            self._header = replace(self._header, stream_id=self._header.stream_id ^ _NEXT_STREAM, number=0, skipped=0)
            self._controller.break_chain()
        done, (height, width) = self.networks.start_frame(), left.shape[:2]
        self._pairs += 1
        budget = self.budget.for_frame(time_s, self._views * left.size, self._controller.least_bytes(width, height))
        if budget is None:
            self._cues += self._sound.push(left, time_s, ()) if self._sound else ()
            return []
        header = replace(
            self._header, time_ns=time_ns, width=width, height=height, skipped=number - self._header.number
        )
        link_bytes = budget.packet_extra_bytes
        budget = replace(budget, packet_extra_bytes=link_bytes + header_extra_bytes(header))
        find_boxes = partial(self.key_areas.start, left, right, time_s, cast("StereoBoxes | None", boxes))
        companions = partial(self._companions, left, time_s, standing, budget.share_bytes)
        picture = self._controller.encode(Shot(left, right, find_boxes, companions), budget)
        codec = self._codecs[str(self._controller.coding)][0]
        self._header = replace(header, coding=codec.coding, weights_id=codec.weights_id)
        if picture.protection:
            packets = protected_packets(self._header, picture.key, picture.background, picture.protection)
        else:
            limits = budget.parity_share, budget.most_bytes, link_bytes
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

    def _checked_bitrate(self, bitrate: float | str) -> float:
        bitrate = parse_bitrate(bitrate) if isinstance(bitrate, str) else bitrate
        check_budget(None, bitrate)
        if self._has_sound and bitrate < _LEAST_SOUND_BITRATE:
            raise SemlinkError(f"Sound needs a bitrate of {_LEAST_SOUND_BITRATE / 1e3:.0f}k or more.")
        return bitrate

    def _sent(self, packets: list[bytes]) -> list[bytes]:
        self._header = replace(self._header, number=min(self._header.number + 1, MAX_SEQUENCE), skipped=0)
        self.budget.spend(packets)
        return packets

    def _companions(
        self, left: Image, time_s: float, standing: Sequence[Companion], share_bytes: int, boxes: StereoBoxes
    ) -> list[Companion]:
        cues, self._cues = [*self._cues, *(self._sound.push(left, time_s, boxes[0]) if self._sound else ())], []
        return [*key_area_bodies(boxes, share_bytes), *cues, *standing]
