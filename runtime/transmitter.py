"""The transmitter: stereo pairs in, packets out."""

import math
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.chains import Runners
from ..engines.parts.sound import SOUND
from .codec.choice import INDEPENDENT, warn_of_unmet_budget
from .codec.protocol import Codec, Shot
from .detection.classes import ClassChoice
from .detection.detector import Detector
from .sound.sending import SoundSender
from .sound.text.captions import Captioner, ObjectCaptioner
from .sound.text.model_captions import ModelSource
from .steering.hints import Hints
from .steering.settings import CameraSettings, CameraState, listed_region
from .steering.shares import Need, interest
from .stream.budget import END_BYTES, LEAST_BITRATE, Budget, check_budget, parse_bitrate
from .stream.controller import Controller
from .stream.networks import Endpoint, Networks
from .values.calibration import Calibration
from .values.frames import (
    DEFAULT_FPS,
    MIN_SIDE_PX,
    Box,
    Image,
    StereoBoxes,
    StereoPair,
    check_camera_name,
    check_fps,
    parse_size,
    stamped_pair,
)
from .wire.header import MAX_SEQUENCE, RUN_SHIFT
from .wire.packets import (
    UNKNOWN_COUNT,
    Body,
    Companion,
    End,
    FrameHeader,
    FrameIds,
    SoundCues,
    body_row,
    frame_packets,
    header_extra_bytes,
    key_area_bodies,
    row_packets,
)
from .wire.parity import protected_packets
from .wire.repair.spans import SpanProtector

_LEAST_SOUND_BITRATE = 50e3
_NEXT_STREAM = 0x80
"""A stream that has used up its numbers goes on under an id that differs in this bit."""


class Transmitter(Endpoint):
    """Codes one stream. Use it from one thread at a time.

    The budget is either `ratio`, raw 24-bit bytes over bytes sent (default 30), or `bitrate`, in bits a second.
    `fps` times the pairs that have no time of their own. `regions` are key areas in both views of every frame, on
    top of any others.

    `coding` is "independent", "predicted", or "auto" to choose by the budget. `size` caps the size at which views are
    coded. `detector` is what `open_detector` takes or gives, or "none", and `classes` chooses and weights its classes.

    With `sound`, the stream also carries the left view's features and a text, from which a receiver generates sound.
    The text is `prompt`, or without one what `captioner` says, by default about the detector's objects.

    `expected_loss` is the share of packets that error correction is to make good, inside the budget. By default it
    follows what a receiver reports, and protects boxes and key areas against 10% at the least; 0 sends none.
    With `mono`, only the left view is sent. `camera` is a name for the receiver to know it by.
    A rig makes each camera `beside` the one before, whose networks and coding it then shares.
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
        detector: str | os.PathLike[str] | Detector | None = None,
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
        beside: "Transmitter | None" = None,
    ) -> None:
        check_fps(fps)
        self.fps, self.budget = fps, Budget(ratio, bitrate, fps, expected_loss)
        self.camera, self.mono, self.frames = camera and check_camera_name(camera), mono, 0
        self.link_report: dict[str, object] = {}
        """What the link says of itself."""
        if not sound and (prompt is not None or captioner):
            raise SemlinkError("A prompt or a captioner is for sound. Add --sound, or sound=True.")
        self.least_bitrate = _LEAST_SOUND_BITRATE if sound else LEAST_BITRATE
        self._bitrate: float | None = None
        if bitrate is not None:
            self.bitrate = bitrate
        largest = None if size is None else parse_size(size)
        networks: Networks = (
            beside.networks if beside else Networks(open_backend(backend, bundle, precision), "transmitter")
        )
        self.codecs: dict[str, tuple[Codec, Runners]] = beside.codecs if beside else networks.load_codecs(coding)
        self.networks, self._views, self._number, self._spans = networks, 1 if mono else 2, 0, SpanProtector()
        encoders = {name: codec.encoder(own, self._views) for name, (codec, own) in self.codecs.items()}
        self._controller = Controller(encoders, self._views, largest)
        self.key_areas, self.hints = networks.key_area_finder(regions, detector, classes, mono=mono), Hints()
        self.settings = self._applied = CameraSettings(regions=tuple(regions), classes=classes, size=largest)
        """Its own, which a receiver may override."""
        self._first_settings, self._interest = self.settings, 1.0
        self.source_size: tuple[int, int] | None = None
        self._sound = None
        if sound:
            self._sound = SoundSender(networks.backend.sibling(SOUND), prompt, captioner or ObjectCaptioner())
            networks.runners["video_encoder"] = self._sound.encoder
            self.budget.closing_bytes = self._sound.most_closing_bytes
        self._cues: list[SoundCues] = []
        """Those that wait for the next frame that is sent."""
        if INDEPENDENT in self.codecs:
            warn_of_unmet_budget(networks.backend.bundle, ratio, bitrate)
        first = next(iter(self.codecs.values()))[0]
        stream_id = beside.stream_id + 1 if beside else secrets.randbits(32 - RUN_SHIFT) << RUN_SHIFT
        self._header = FrameHeader(stream_id, first.weights_id, 0, 0, MIN_SIDE_PX, MIN_SIDE_PX, first.coding, camera)

    @property
    def bitrate(self) -> float | None:
        """Bits a second, or None under a ratio. It may be set between frames."""
        return self._bitrate

    @bitrate.setter
    def bitrate(self, bitrate: float | str) -> None:
        bitrate = parse_bitrate(bitrate) if isinstance(bitrate, str) else bitrate
        check_budget(None, bitrate)
        if bitrate < self.least_bitrate:
            raise SemlinkError(f"Sound needs a bitrate of {self.least_bitrate / 1e3:.0f}k or more.")
        self._bitrate = self.budget.bitrate = bitrate

    @property
    def stream_id(self) -> int:
        return self._header.stream_id

    @property
    def need(self) -> Need:
        error, least_bps = self._controller.error, self._controller.least_bps + 8 * END_BYTES
        return Need(None if error is None else error * self._controller.gain_db * self._interest, least_bps)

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
        one list will do. `time_s`, the capture time, defaults to `number` over `fps`, and `time_ns` gives it
        exactly. `number` counts on by default. A `calibration` and `frame_ids` travel with the pair.
        """
        pair = StereoPair(left, right, time_s, calibration, number, time_ns, frame_ids, boxes)
        return self.code(self.stamped(pair), self.settings)

    def stamped(self, pair: StereoPair) -> StereoPair:
        """The pair checked, and with its number and its exact time."""
        pair = stamped_pair(pair, self._number, self.fps, mono=self.mono)
        self._number = max(self._number, (pair.number or 0) + 1)
        self.source_size = pair.left.shape[1], pair.left.shape[0]
        return pair

    def code(
        self,
        pair: StereoPair,
        settings: CameraSettings,
        room_bytes: float = math.inf,
        send_early: Callable[[list[bytes]], None] | None = None,
    ) -> list[bytes]:
        """Encode a `stamped` pair in `room_bytes` at most.

        `send_early` may be given the left view's packets while the right is coded. They also begin what is returned.
        """
        left, right, number, time_ns = pair.left, pair.right, pair.number or 0, pair.time_ns or 0
        time_s, boxes = time_ns / 10**9, cast("StereoBoxes | None", pair.boxes)
        standing = [each for each in (pair.calibration, pair.frame_ids and FrameIds(pair.frame_ids)) if each]
        self._apply(settings, left)
        if self._header.number == MAX_SEQUENCE:
            self._header = replace(self._header, stream_id=self._header.stream_id ^ _NEXT_STREAM, number=0, skipped=0)
            self._controller.break_chain()
        done, (height, width) = self.networks.start_frame(), left.shape[:2]
        header = replace(
            self._header, time_ns=time_ns, width=width, height=height, skipped=number - self._header.number
        )
        path = self.budget.tick(time_s, self._views * left.size, header_extra_bytes(header), room_bytes)
        plan = self._controller.plan(left, path)
        if plan is None:
            self._cues += self._sound.push(left, time_s, ()) if self._sound else ()
            return self._skipped()
        find_boxes = partial(self.key_areas.start, left, right, time_s, boxes, hinted=self.hints.at(time_s))
        companions = partial(self._companions, left, time_s, standing, plan.share_bytes)
        early: list[bytes] = []

        def send_bodies(bodies: Sequence[Body]) -> None:
            """Only a frame that follows another of its coding leaves early, so that one's header names the codec."""
            assert send_early
            early.extend(row_packets(header, UNKNOWN_COUNT, enumerate(map(body_row, bodies))))
            send_early(early)

        picture = self._controller.encode(Shot(left, right, find_boxes, companions, send_early and send_bodies), plan)
        if picture is None:
            return self._skipped()
        codec = self.codecs[str(self._controller.coding)][0]
        self._header = replace(header, coding=codec.coding, weights_id=codec.weights_id)
        if picture.protection:
            packets = protected_packets(self._header, picture.key, picture.background, picture.protection)
        else:
            limits = plan.parity_share, plan.room_bytes, self.budget.packet_extra_bytes
            packets = self._spans.packets(self._header, picture.key, *limits)
        packets[: len(early)] = early
        if not early and self.budget.cost_bytes(packets) > plan.most_bytes:
            self._controller.break_chain()
            return self._skipped()
        done()
        self.frames += 1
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
        return {**super().report(), **self.own_report(), **self.link_report}

    def own_report(self) -> dict[str, Any]:
        """What it shares with no other camera."""
        sound = {"sound": self._sound.report()} if self._sound else {}
        own = {"frames": self.frames, **self.budget.report(), **self._controller.report()}
        return {**own, "detector": self.key_areas.report(), **sound}

    def state(self, settings: CameraSettings) -> CameraState:
        classes = (detector := self.key_areas.detector) and detector.choosing(settings.classes).classes
        return CameraState(
            weight=settings.weight,
            regions=list(map(listed_region, settings.regions)),
            classes=classes.used if classes else {},
            size=settings.size,
            paused=settings.paused,
            known_classes=sorted([*classes.used, *classes.left_out]) if classes else [],
            source_size=self.source_size,
            mono=self.mono,
        )

    def _apply(self, settings: CameraSettings, view: Image) -> None:
        before, self._applied = self._applied, settings
        self._controller.largest = settings.size
        if settings.classes != before.classes:
            self.key_areas.set_classes(settings.classes)
        # A region that came while it ran must not stop it, if the view turns out to be smaller.
        is_first = settings.regions is self._first_settings.regions
        self.key_areas.set_regions([box for box in settings.regions if is_first or box.on_pixels(*view.shape[1::-1])])

    def _skipped(self) -> list[bytes]:
        self.budget.skip()
        return []

    def _sent(self, packets: list[bytes]) -> list[bytes]:
        self._cues = []
        self._header = replace(self._header, number=min(self._header.number + 1, MAX_SEQUENCE), skipped=0)
        self.budget.spend(packets)
        return packets

    def _companions(
        self, left: Image, time_s: float, standing: Sequence[Companion], share_bytes: int, boxes: StereoBoxes
    ) -> list[Companion]:
        self._interest = interest(boxes, left.shape[1], left.shape[0])
        self._cues += self._sound.push(left, time_s, boxes[0]) if self._sound else ()
        return [*key_area_bodies(boxes, share_bytes), *self._cues, *standing]
