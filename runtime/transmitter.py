"""The transmitter: stereo pairs in, packets out."""

import logging
import math
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from .codec.choice import encoder_for
from .codec.independent.encoder import AnalysedPair, Encoder, Picture
from .codec.independent.rate import minimum_budget_bytes
from .detection.detector import start_detecting
from .detection.key_areas import KeyAreas
from .sound.sending import SoundSender
from .sound.text.captions import Captioner, ObjectCaptioner
from .stream.networks import LinkEnd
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
)
from .values.grid import grid_shape
from .wire.outbound import Allowance
from .wire.packets import Body, End, FrameHeader, frame_packets, key_area_bodies, sent_bytes
from .wire.parity import MAX_LOSS, protected_packets

DEFAULT_RATIO = 30.0
_SMALLEST_RATIO = 2.0
_USUAL_PACKET_BYTES = 1080
"""On the low side, so that counting a frame's seals beforehand errs upwards."""
_CREDIT_BYTES = 512
"""What the link may spend between frames before one is made smaller for it. Frames mostly leave that much unused."""
_log = logging.getLogger(__name__)


class Transmitter(LinkEnd):
    """Codes one stream. Use it from one thread at a time.

    The budget is either `ratio`, raw 24-bit bytes over bytes sent (default 30), or `bitrate`, in bits a second at
    `fps` pairs a second. `regions` are key areas in both views of every frame, on top of any others.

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
        bitrate: float | None = None,
        fps: float = DEFAULT_FPS,
        regions: Sequence[Box] = (),
        expected_loss: float | None = None,
        mono: bool = False,
        sound: bool = False,
        prompt: str | None = None,
        captioner: Captioner | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        check_budget(ratio, bitrate)
        check_fps(fps)
        if expected_loss is not None and not 0 <= expected_loss <= MAX_LOSS:
            raise SemlinkError(f"The expected loss must be a share from 0 to {MAX_LOSS:g}; got {expected_loss:g}.")
        self._expected_loss, self._views = expected_loss, 1 if mono else 2
        self._ratio, self._bitrate, self.fps = ratio or DEFAULT_RATIO, bitrate, fps
        self._areas = KeyAreas(regions)
        if not sound and (prompt is not None or captioner):
            raise SemlinkError("A prompt or a captioner is for sound. Add --sound, or sound=True.")
        super().__init__(open_backend(backend, bundle, precision), "transmitter")
        self._sound = None
        if sound:
            self._sound = SoundSender(self._sound_backend(backend, precision), prompt, captioner or ObjectCaptioner())
        self._encoder = encoder_for(self._backend.bundle, self._runners, self._views)
        nominal = self._backend.bundle.preset.paper_ratio
        if nominal and (bitrate or ratio not in (None, nominal)):
            _log.warning("The paper preset has no rate control. This bundle sends its nominal %dx.", nominal)
        self._header = FrameHeader(
            secrets.randbits(32), self._backend.bundle.weights_id, 0, 0, MIN_SIDE_PX, MIN_SIDE_PX
        )
        self._bytes = self._raw_bytes = self._owed_bytes = 0
        self._allowance = Allowance()
        self._link_report: dict[str, object] = {}
        if self._sound:
            self._runners = self._runners | {"video_encoder": self._sound.encoder}
        self._warned = False

    def encode(
        self,
        left: Image,
        right: Image,
        *,
        time_s: float | None = None,
        boxes: StereoBoxes | None = None,
        calibration: Calibration | None = None,
    ) -> list[bytes]:
        """Return the packets of one pair of uint8 RGB views [height, width, 3].

        `boxes`, the key areas of the left and of the right view, take the place of the detector's.
        `time_s`, the capture time, defaults to the frame's number over `fps`. A `calibration` travels with the pair.
        """
        right = left if self._views == 1 else right
        check_calibration(calibration)
        check_views(left, right)
        time_s = self._header.number / self.fps if time_s is None else time_s
        check_time(time_s)
        with self._timed_frame():
            height, width = left.shape[:2]
            budget_bytes = self._budget_bytes(width, height)
            find_boxes = partial(self._find_key_areas, left, right, boxes)
            if isinstance(self._encoder, Encoder):
                pair = self._encoder.analyse(left, right, find_boxes, self._allowed_bytes(budget_bytes))
                others = self._other_bodies(left, time_s, pair.boxes, calibration)
                picture = self._picture(self._encoder, pair, width, height, others, budget_bytes)
            else:
                boxes = find_boxes()()
                others = self._other_bodies(left, time_s, boxes, calibration)
                picture = self._encoder.protected(left, right, boxes, self._expected_loss or None)
            header = replace(self._header, time_us=round(time_s * 1e6), width=width, height=height)
            packets = protected_packets(header, [*others, *picture.key], picture.background, picture.protection)
        self._header = replace(header, number=header.number + 1)
        self._owed_bytes = min(
            max(0, self._owed_bytes + self._count(packets) - budget_bytes), budget_bytes + _CREDIT_BYTES
        )
        self._raw_bytes += self._views * left.size
        return packets

    def set_prompt(self, prompt: str | None) -> None:
        """Change what is to be heard, from the next frames on. None goes back to captions. Any thread may call it."""
        if self._sound is None:
            raise SemlinkError("A prompt is for sound. Make the transmitter with sound=True.")
        self._sound.set_prompt(prompt)

    def flush(self) -> list[bytes]:
        """Return the packets that were waiting for later frames: with sound, the features of the last half second."""
        if not (bodies := self._sound.finish() if self._sound else []):
            return []
        packets = frame_packets(self._header, bodies)
        self._header = replace(self._header, number=self._header.number + 1)
        self._count(packets)
        return packets

    def finish(self) -> bytes:
        """Return the packet that tells a receiver that the stream is over."""
        (packet,) = frame_packets(self._header, [End()])
        self._count([packet])
        return packet

    def report(self) -> dict[str, object]:
        ratio = round(self._raw_bytes / self._bytes, 2) if self._raw_bytes else None
        sound = {"sound": self._sound.report()} if self._sound else {}
        return {**super().report(), "bytes": self._bytes, "ratio": ratio, **self._link_report, **sound}

    def _follow(self, allowance: Allowance) -> None:
        """Take what the link now allows, and what it has spent since it last said."""
        self._allowance = allowance
        self._bytes += allowance.spent_bytes
        self._owed_bytes += allowance.spent_bytes

    def _count(self, packets: Sequence[bytes]) -> int:
        size_bytes = sum(map(len, packets)) + len(packets) * self._allowance.seal_bytes
        self._bytes += size_bytes
        return size_bytes

    def _other_bodies(
        self, left: Image, time_s: float, boxes: StereoBoxes, calibration: Calibration | None
    ) -> list[Body]:
        cues = self._sound.push(left, time_s, boxes[0]) if self._sound else ()
        return [*key_area_bodies(boxes), *cues, *([calibration] if calibration else [])]

    def _picture(
        self, encoder: Encoder, pair: AnalysedPair, width: int, height: int, others: Sequence[Body], budget_bytes: int
    ) -> Picture:
        # No frame follows the last features to make room for them, so the first one does.
        saved_bytes = self._sound.most_closing_bytes if self._sound and not self._raw_bytes else 0
        saved_bytes += max(0, self._owed_bytes - _CREDIT_BYTES)
        patch_bytes = self._patch_budget_bytes(width, height, others, budget_bytes, saved_bytes)
        loss = None if self._expected_loss == 0 else self._expected_loss or self._allowance.loss
        return encoder.encode(pair, patch_bytes, loss)

    def _find_key_areas(self, left: Image, right: Image, given: StereoBoxes | None) -> Callable[[], StereoBoxes]:
        """Run the detector, if it is needed. What is returned does the rest, on any thread."""
        detector, yolo = self._runners["detector"], self._backend.bundle.preset.yolo
        found = start_detecting(detector, left, right, yolo) if given is None else lambda: given

        def finish() -> StereoBoxes:
            views = self._areas.of(left, given, found)
            return views[0], views[1] if self._views == 2 else ()

        return finish

    def _allowed_bytes(self, budget_bytes: int) -> int:
        return int(min(budget_bytes, self._allowance.rate_bps / 8 / self.fps))

    def _budget_bytes(self, width: int, height: int) -> int:
        """The user's, for everything that is sent."""
        raw_bytes = self._views * 3 * width * height
        asked_bytes = raw_bytes / self._ratio if self._bitrate is None else self._bitrate / 8 / self.fps
        return int(min(asked_bytes, raw_bytes / _SMALLEST_RATIO))

    def _patch_budget_bytes(
        self, width: int, height: int, others: Sequence[Body], budget_bytes: int, saved_bytes: int
    ) -> int:
        allowed_bytes = self._allowed_bytes(budget_bytes)
        packets = len(others) + math.ceil(allowed_bytes / _USUAL_PACKET_BYTES)
        other_bytes = sent_bytes(others) + packets * self._allowance.seal_bytes
        minimum_bytes = other_bytes + minimum_budget_bytes(self._views * math.prod(grid_shape(width, height)))
        if budget_bytes < minimum_bytes and not self._warned:
            self._warned = True
            _log.warning("A budget of %d bytes a frame is raised to the minimum, %d.", budget_bytes, minimum_bytes)
        return max(allowed_bytes - saved_bytes, minimum_bytes) - other_bytes


def check_budget(ratio: float | None, bitrate: float | None) -> None:
    if ratio is not None and bitrate is not None:
        raise SemlinkError("Give a ratio or a bitrate, not both.")
    if ratio is not None and not _SMALLEST_RATIO <= ratio < math.inf:
        raise SemlinkError(f"The ratio must be a number from {_SMALLEST_RATIO:g} up; got {ratio:g}.")
    if bitrate is not None and not 0 < bitrate < math.inf:
        raise SemlinkError(f"The bitrate must be a number above 0; got {bitrate:g}.")
