"""Gathering packets into frames. It owns no socket or clock: the caller gives the time, or ends the wait."""

import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from ...common.errors import SemlinkError
from ..values.calibration import Calibration
from ..values.frames import MAX_CAMERAS, Image, ReceivedFrame, StereoBoxes
from .erasure import MAX_PARITY_ROWS, missing_rows
from .feedback.control import MAX_RUNS, Wants
from .header import RUN_SHIFT
from .packets import (
    MAX_FRAME_PACKETS,
    MAX_SPAN_FRAMES,
    MAX_VIEW_BOXES,
    UNKNOWN_COUNT,
    BadPacketError,
    Body,
    End,
    FrameHeader,
    FrameIds,
    KeyAreas,
    NewerStreamError,
    Packet,
    Parity,
    Patch,
    PictureBody,
    SoundCues,
    SpanParity,
    contents,
    packet_bytes,
    parse_packet,
)
from .repair.planning import resending_wait_s
from .repair.spans import SPAN_S, SpanRepairer

REORDER_WAIT_S = 0.05
"""How long a frame waits for its missing packets once a later frame has begun."""
SILENCE_WAIT_S = 0.2
"""And how long after its own latest packet. Both grow by the time that repair may take."""
_PAUSE_S = 0.01
"""After this long with no packet, a frame's missing ones are asked for. The transmitter knows which have left."""
_FARTHEST_REQUEST_FRAMES = 256
MAX_WAITING_FRAMES = 64
MAX_WAITING_PACKETS = 2 * MAX_FRAME_PACKETS
_UNTIMED_WAITING_FRAMES = 2
_COMEBACK_FRAMES = 3
_REMEMBERED_STREAMS = 16
_REMEMBERED_CUES = _REMEMBERED_REFUSALS = 128
_Kind = TypeVar("_Kind")


@dataclass(eq=False)
class _Group:
    indices: range
    missing: int
    parity: dict[int, bytes] = field(default_factory=dict)
    is_solved: bool = False


@dataclass
class _Stream:
    id: int
    next_number: int = 0
    has_begun: bool = False
    """Whether a frame has left."""
    is_predicted: bool = False
    """Whether its latest picture is."""
    is_clean: bool = False
    """Whether every frame since a refresh has left whole."""
    decoder_wants_refresh: bool = False
    """A decoder may refuse a frame that came whole."""
    is_refresh_asked: bool = False
    is_refresh_due: bool = False
    """Asked for too, but with no hurry."""
    unheeded: set[int] = field(default_factory=set)
    """The new frames that it has begun since the current stream was last heard."""


@dataclass
class CodedFrame:
    header: FrameHeader
    packet_count: int
    bodies: dict[int, Body | None] = field(default_factory=dict)
    share: float = 0.0
    """Of the picture, that its bodies claim."""
    box_count: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    """When its first and its latest packet came."""
    rows: dict[int, bytes] = field(default_factory=dict)
    """The bodies as parity sees them."""
    groups: dict[int, _Group] = field(default_factory=dict)
    """For each index that parity covers, its group."""
    parity_count: int = 0
    calibration: Calibration | None = None
    """The stream's latest when it left."""
    frame_ids: tuple[str, str] | None = None
    """Likewise."""
    cues: tuple[SoundCues, ...] = ()
    """The stream's latest when it left, so that a frame which is dropped takes none with it."""
    received_bytes: int = 0
    """The link's total when it left."""
    is_open: bool = False
    """Whether no packet has yet told the count. It is then the least that the count can be."""

    @property
    def is_whole(self) -> bool:
        return len(self.bodies) == self.packet_count

    @property
    def picture(self) -> PictureBody | None:
        """The first part of its picture that came, if any did."""
        return next((body for body in self.bodies.values() if isinstance(body, PictureBody)), None)

    @property
    def is_predicted_refresh(self) -> bool:
        return self.header.coding.is_predicted and (picture := self.picture) is not None and picture.is_refresh

    @property
    def arrived_share(self) -> float:
        """Of its picture where its bodies say so, and otherwise of its packets."""
        if self.is_whole or not (self.share and self.picture):
            return len(self.bodies) / self.packet_count
        return 2 * self.share / self.picture.views

    @property
    def patches(self) -> list[Patch]:
        return self.all_of(Patch)

    @property
    def is_mono(self) -> bool:
        return any(isinstance(body, PictureBody) and body.views == 1 for body in self.bodies.values())

    @property
    def boxes(self) -> StereoBoxes:
        listed = [pair for body in self.all_of(KeyAreas) for pair in body.boxes]
        left, right = (tuple(box for view, box in listed if view == side)[:MAX_VIEW_BOXES] for side in (0, 1))
        return left, right

    def takes_count(self, packet: Packet) -> bool:
        """Learn what a packet tells of the count, unless the others contradict it."""
        is_early = packet.count == UNKNOWN_COUNT
        if not self.is_open:
            return packet.index < self.packet_count if is_early else packet.count == self.packet_count
        if not is_early and packet.count < self.packet_count:
            return False
        self.packet_count, self.is_open = max(self.packet_count, packet.count or packet.index + 2), is_early
        return True

    def all_of(self, kind: type[_Kind]) -> list[_Kind]:
        """Its bodies of one type, in the order of their packets."""
        return [each for _, body in sorted(self.bodies.items()) for each in contents(body) if isinstance(each, kind)]

    def packets(self, rows: Mapping[int, bytes] | None = None) -> list[bytes]:
        """Of those rows, or else of all that arrived or were recovered, with no parity."""
        numbered = sorted((self.rows if rows is None else rows).items())
        return [packet_bytes(self.header, index, self.packet_count, row) for index, row in numbered]

    def received(self, padded_views: Image | Sequence[Image], lost_fraction: float) -> ReceivedFrame:
        header = self.header
        wanted = padded_views[: 1 if self.is_mono else 2]
        views = [np.ascontiguousarray(view[: header.height, : header.width]) for view in wanted]
        return ReceivedFrame(
            views[0],
            views[-1],
            header.source_number,
            header.time_s,
            self.boxes,
            lost_fraction,
            self.calibration,
            camera=header.camera,
            time_ns=header.time_ns,
            frame_ids=self.frame_ids,
        )


@dataclass
class PacketCounts:
    bytes: int = 0
    """The size of the packets that were used."""
    lost: int = 0
    """Packets missing from the frames that were delivered."""
    recovered: int = 0
    """Missing too, but rebuilt from parity."""
    resent: int = 0
    """Missing too, but sent again in time."""
    late: int = 0
    """Repeats, and packets of a frame or stream that had already gone."""
    rejected: int = 0
    """Damaged, foreign, or past a limit."""
    lost_frames: int = 0
    """Frames of which no picture came at all."""
    withheld_frames: int = 0
    """Frames that came, but could have shown only a false picture."""

    def fates(self) -> dict[str, int]:
        recovered = self.recovered + self.resent
        return {"lost": self.lost, "recovered": recovered, "late": self.late, "rejected": self.rejected}


class Assembler:
    """Each camera's frames come out in order, even those of which no picture came.

    Given the time, one that is not whole leaves at its deadline. Without it, when a later one is whole, or when two
    later ones have begun, unless parity may still come for it. `weights_ids` are those that can be decoded, with the
    bundle's own first. Nothing is kept of a packet that `admits` refuses.
    """

    def __init__(self, weights_ids: Sequence[int], admits: Callable[[FrameHeader], bool] | None = None) -> None:
        self.counts = PacketCounts()
        self.round_trip_s: float | None = None
        """To the current transmitter, if that resends on request."""
        self._weights_ids, self._admits = weights_ids, admits
        self._cameras: OrderedDict[str, _Camera] = OrderedDict()
        """The one that was heard last comes last."""
        self._refusals: deque[SemlinkError] = deque(maxlen=_REMEMBERED_REFUSALS)

    @property
    def stream_id(self) -> int | None:
        """Of the camera that was heard last."""
        return next((camera.stream.id for camera in reversed(self._cameras.values())), None)

    @property
    def ended(self) -> bool:
        """Whether the current transmitter has said of every camera that it is finished."""
        if (stream_id := self.stream_id) is None:
            return False
        run = stream_id >> RUN_SHIFT
        return all(camera.ended for camera in self._cameras.values() if camera.stream.id >> RUN_SHIFT == run)

    @property
    def cues(self) -> list[SoundCues]:
        return [cue for camera in self._cameras.values() for cue in camera.cues]

    @property
    def deadline_s(self) -> float:
        """When to call `expire`, if no packet comes before."""
        return min((camera.deadline_s for camera in self._cameras.values()), default=math.inf)

    @property
    def arriving(self) -> CodedFrame | None:
        """What has come of the frame that is next to leave, from the camera that was heard last."""
        return next((camera.arriving for camera in reversed(self._cameras.values())), None)

    def push(self, data: bytes, now_s: float | None = None) -> list[CodedFrame]:
        ready = [] if now_s is None else self.expire(now_s)
        if (packet := self._usable(data)) is None:
            self.counts.rejected += 1
            return ready
        if (name := packet.header.camera) not in self._cameras:
            if len(self._cameras) == MAX_CAMERAS:
                ready += self._cameras.popitem(last=False)[1].flush()
            self._cameras[name] = _Camera(self, packet.header.stream_id)
        self._cameras.move_to_end(name)
        return ready + self._cameras[name].push(packet, len(data), now_s)

    def expire(self, now_s: float) -> list[CodedFrame]:
        """Return the frames whose wait is over."""
        return [frame for camera in self._cameras.values() for frame in camera.expire(now_s)]

    def flush(self) -> list[CodedFrame]:
        """Stop waiting for missing packets."""
        return [frame for camera in self._cameras.values() for frame in camera.flush()]

    def wants(self, stream_id: int, now_s: float) -> Wants | None:
        """What to ask that stream's transmitter for, if anything."""
        return next((camera.wants(now_s) for camera in self._cameras.values() if camera.stream.id == stream_id), None)

    def note_decoded(self, frame: CodedFrame, *, wants_refresh: bool) -> None:
        """Take what a decoder says of its pictures, after that frame."""
        if (camera := self._cameras.get(frame.header.camera)) and camera.stream.id == frame.header.stream_id:
            camera.stream.decoder_wants_refresh = wants_refresh

    def ask_for_refresh(self, camera: str | None = None, *, soon: bool = False) -> None:
        """Of one camera or all, until it comes. One that is wanted only `soon` is saved up for. Any thread may ask."""
        for name, each in self._cameras.copy().items():
            if camera in (None, name):
                each.stream.is_refresh_due = True
                each.stream.is_refresh_asked |= not soon

    def take_refusals(self) -> list[SemlinkError]:
        """Why each whole packet that cannot be decoded was refused, since the last call."""
        return [self._refusals.popleft() for _ in range(len(self._refusals))]

    def raise_if_foreign(self) -> None:
        """A stream that cannot be decoded is an error at the start. It never stops one that is already playing."""
        if (refusals := self.take_refusals()) and not self._cameras:
            raise refusals[0]

    def start_afresh(self) -> None:
        """Forget every stream, so that one which has been heard can be heard again. The counts go on."""
        self._cameras.clear()

    def _usable(self, data: bytes) -> Packet | None:
        try:
            packet = parse_packet(data)
        except BadPacketError:
            return None
        except NewerStreamError as error:
            self._refusals.append(error)
            return None
        if (weights_id := packet.header.weights_id) in self._weights_ids:
            return packet if self._admits is None or self._admits(packet.header) else None
        fault = f"The stream was made with other weights ({weights_id:08x}) than this bundle's"
        advice = "Give --bundle the transmitter's bundle."
        self._refusals.append(SemlinkError(f"{fault} ({self._weights_ids[0]:08x}). {advice}"))
        return None


class _Camera:
    """The frames of one camera, from whichever of its transmitters is current."""

    def __init__(self, link: Assembler, stream_id: int) -> None:
        self.counts, self.ended = link.counts, False
        self.cues: deque[SoundCues] = deque(maxlen=_REMEMBERED_CUES)
        self._link, self._spans = link, SpanRepairer()
        self._streams = deque([_Stream(stream_id)], maxlen=_REMEMBERED_STREAMS)
        self._waiting: dict[int, CodedFrame] = {}
        self._end: tuple[int, float] | None = None
        """The count of frames in an end packet that may have overtaken some, and when it came."""
        self._calibration: Calibration | None = None
        self._frame_ids: tuple[str, str] | None = None

    @property
    def stream(self) -> _Stream:
        return self._streams[-1]

    @property
    def deadline_s(self) -> float:
        if not (self._waiting or self._end):
            return math.inf
        frames = [frame for _, frame in sorted(self._waiting.items())]
        begun_s = [frame.first_s for frame in frames] + ([self._end[1]] if self._end else [])
        wait_s = SPAN_S if self._spans.is_active else 0.0
        if (round_trip_s := self._link.round_trip_s) is not None:
            wait_s = max(wait_s, resending_wait_s(round_trip_s, is_predicted=self.stream.is_predicted))
        if self._is_refreshable and any(frame.is_whole and frame.is_predicted_refresh for frame in frames):
            return -math.inf
        if frames and not frames[0].is_whole:
            # Silence is an outage. Its end brings the rest of the frame, or a refresh.
            silence_s = math.inf if self._is_refreshable else SILENCE_WAIT_S
            return wait_s + min(frames[0].last_s + silence_s, min(begun_s[1:], default=math.inf) + REORDER_WAIT_S)
        # A frame before this one may have been overtaken whole.
        return -math.inf if self._oldest_number == self._next_number else min(begun_s) + REORDER_WAIT_S + wait_s

    @property
    def arriving(self) -> CodedFrame | None:
        return self._waiting.get(self.stream.next_number)

    def push(self, packet: Packet, size_bytes: int, now_s: float | None) -> list[CodedFrame]:
        ready = self._choose_stream(packet.header)
        header, stream = packet.header, self.stream
        if header.stream_id != stream.id:
            self.counts.late += 1
        elif isinstance(packet.body, SpanParity) or (
            # Its frame was whole without it, as is usual.
            isinstance(packet.body, Parity) and header.number == stream.next_number - 1
        ):
            self.counts.bytes += size_bytes
        elif header.number < stream.next_number:
            self.counts.late += 1
        elif isinstance(packet.body, End):
            self.counts.bytes += size_bytes
            self._end = self._end or (header.number, now_s or 0.0)
        elif self._take(packet, now_s or 0.0):
            self.counts.bytes += size_bytes
            self.counts.resent += packet.is_resent
        if header.stream_id == stream.id and not isinstance(packet.body, Parity | End):
            self._take_recovered(self._spans.push(packet), now_s or 0.0)
        return ready + (self._untimed_release(header) if now_s is None else self.expire(now_s))

    def expire(self, now_s: float) -> list[CodedFrame]:
        ready = []
        while self._is_crowded(MAX_WAITING_FRAMES) or ((self._waiting or self._end) and self.deadline_s <= now_s):
            if not self._drop_superseded():
                ready += self._release(min(self._waiting)) if self._waiting else self.flush()
        return ready

    def wants(self, now_s: float) -> Wants | None:
        stream, first = self.stream, self._next_number
        is_coming = any(frame.is_predicted_refresh for frame in self._waiting.values())
        may_ask = stream.is_predicted and not (self.ended or is_coming)
        refresh = may_ask and (not stream.is_clean or stream.decoder_wants_refresh or stream.is_refresh_asked)
        soon = may_ask and stream.is_refresh_due and not refresh
        end = self._end[0] if self._end else max(self._waiting, default=-1) + 1
        runs: list[tuple[int, int, int]] = []
        for number in range(first, min(end, first + _FARTHEST_REQUEST_FRAMES)):
            if (frame := self._waiting.get(number)) is None:
                runs.append((number - first, 0, MAX_FRAME_PACKETS))
            elif len(runs) < MAX_RUNS and (number < end - 1 or self._end or _is_overdue(frame, now_s)):
                runs += [(number - first, *run) for run in _runs(self._lacking(frame))]
                runs += [(number - first, frame.packet_count, MAX_FRAME_PACKETS - frame.packet_count)] * frame.is_open
        return Wants(first, refresh, tuple(runs[:MAX_RUNS]), soon) if refresh or soon or runs else None

    def flush(self) -> list[CodedFrame]:
        self.ended, self._end = self.ended or self._end is not None, None
        return self._release(max(self._waiting)) if self._waiting else []

    @property
    def _is_refreshable(self) -> bool:
        return self._link.round_trip_s is not None and self.stream.is_predicted

    @property
    def _oldest_number(self) -> int:
        return min(self._waiting, default=self._end[0] if self._end else 0)

    @property
    def _next_number(self) -> int:
        """A receiver that joins late begins with what it gets."""
        stream = self.stream
        return stream.next_number if stream.has_begun or self._oldest_number == 1 else self._oldest_number

    def _lacking(self, frame: CodedFrame) -> list[int]:
        """The indices that are missing, less as many as the parity in hand will give."""
        spare = {group: 0 if group.is_solved else len(group.parity) for group in frame.groups.values()}
        lacking = []
        for index in range(frame.packet_count):
            if index in frame.bodies or self._spans.equations.will_give((frame.header.number, index)):
                continue
            if (group := frame.groups.get(index)) and spare[group]:
                spare[group] -= 1
            else:
                lacking.append(index)
        return lacking

    def _drop_superseded(self) -> bool:
        """Damaged frames that a refresh has overtaken, as after an outage, would show for no time at all."""
        if not (self._waiting and self._is_refreshable):
            return False
        oldest = self._waiting[min(self._waiting)]
        later = sorted(self._waiting)[1:]
        refresh = next((number for number in later if self._waiting[number].is_predicted_refresh), 0)
        if oldest.is_whole and oldest.header.number == self._next_number:
            return False
        stale = [number for number in self._waiting if number < refresh]
        for frame in map(self._waiting.pop, stale):
            self.counts.lost += frame.packet_count - len(frame.bodies)
        return bool(stale)

    def _take_recovered(self, packets: list[bytes], now_s: float) -> None:
        for data in packets:
            try:
                packet = parse_packet(data)
            except BadPacketError:
                packet = None
            if packet is None or isinstance(packet.body, Parity | SpanParity):
                self.counts.rejected += 1  # The parity was not made from the packets that came.
            elif packet.header.number >= self.stream.next_number:
                self.counts.recovered += self._take(packet, now_s)

    def _untimed_release(self, header: FrameHeader) -> list[CodedFrame]:
        if self._end:
            return self.flush()
        if self._spans.is_active:
            ready = []
            while (oldest := self._waiting.get(self._oldest_number)) and (
                (oldest.is_whole and oldest.header.number == self._next_number)
                or header.time_ns - oldest.header.time_ns >= 1e9 * SPAN_S
                or self._is_crowded(MAX_SPAN_FRAMES)
            ):
                ready += self._release(oldest.header.number)
            return ready
        if header.number in self._waiting and self._waiting[header.number].is_whole:
            return self._release(header.number)
        return self._release(min(self._waiting)) if self._is_crowded(_UNTIMED_WAITING_FRAMES) else []

    def _is_crowded(self, most_frames: int) -> bool:
        packets = sum(len(frame.bodies) + frame.parity_count for frame in self._waiting.values())
        return len(self._waiting) > most_frames or packets > MAX_WAITING_PACKETS

    def _choose_stream(self, header: FrameHeader) -> list[CodedFrame]:
        """A restarted transmitter takes over at once. The one before comes back only if it goes on alone."""
        stream = next((known for known in reversed(self._streams) if known.id == header.stream_id), None)
        if stream and stream is self.stream:
            for known in self._streams:
                known.unheeded.clear()
            return []
        if stream:
            stream.unheeded.update([header.number] if header.number >= stream.next_number else [])
            if len(stream.unheeded) < _COMEBACK_FRAMES:
                return []
        ready = self.flush()
        if stream:
            self._streams.remove(stream)
            stream.unheeded.clear()
        self._streams.append(stream or _Stream(header.stream_id))
        self.ended, self._calibration, self._frame_ids, self._spans = False, None, None, SpanRepairer()
        self._link.round_trip_s = None
        self.cues.clear()
        return ready

    def _take(self, packet: Packet, now_s: float) -> bool:
        frame = self._waiting.get(packet.header.number) or CodedFrame(packet.header, 0, first_s=now_s, is_open=True)
        if frame.header != packet.header or not frame.takes_count(packet):
            self.counts.rejected += 1
            return False
        if isinstance(packet.body, Parity):
            is_stored = self._store_parity(frame, packet.index, packet.body)
        else:
            is_stored = self._store(frame, packet)
        if is_stored:
            self._waiting[packet.header.number], frame.last_s = frame, now_s
            if isinstance(packet.body, PictureBody):
                self.stream.is_predicted = packet.header.coding.is_predicted
            if group := frame.groups.get(packet.index):
                self._recover(frame, group, now_s)
        return is_stored

    def _store(self, frame: CodedFrame, packet: Packet) -> bool:
        if packet.index in frame.bodies:
            self.counts.late += 1
            return False
        body, share, fits = packet.body, frame.share, True
        if isinstance(body, PictureBody):
            share, first = share + body.share(frame.header), frame.picture or body
            fits = share < 1 + 1e-9 and (type(body), body.layout) == (type(first), first.layout)
        box_count = frame.box_count + sum(len(each.boxes) for each in contents(body) if isinstance(each, KeyAreas))
        if not fits or box_count > 2 * MAX_VIEW_BOXES:
            self.counts.rejected += 1
            return False
        frame.bodies[packet.index], frame.rows[packet.index] = body, packet.row
        frame.share, frame.box_count = share, box_count
        if group := frame.groups.get(packet.index):
            group.missing -= 1
        self.cues += [each for each in contents(body) if isinstance(each, SoundCues)]
        return True

    def _store_parity(self, frame: CodedFrame, first: int, parity: Parity) -> bool:
        """Groups may not overlap, and each is solved once, so that a frame's work is in proportion to its packets."""
        covered = range(first, first + parity.count)
        group = frame.groups.get(first)
        fits = group.indices == covered if group else frame.groups.keys().isdisjoint(covered)
        if not fits or frame.parity_count >= frame.packet_count + MAX_PARITY_ROWS:
            self.counts.rejected += 1
            return False
        if group is None:
            group = _Group(covered, sum(index not in frame.bodies for index in covered))
            frame.groups.update(dict.fromkeys(covered, group))
        if parity.row in group.parity:
            self.counts.late += 1
            return False
        group.parity[parity.row] = parity.data
        frame.parity_count += 1
        return True

    def _recover(self, frame: CodedFrame, group: _Group, now_s: float) -> None:
        if not group.is_solved and 0 < group.missing <= len(group.parity):
            group.is_solved, rows = True, missing_rows(group.indices, frame.rows, group.parity)
            self._take_recovered(frame.packets(rows), now_s)

    def _release(self, last_number: int) -> list[CodedFrame]:
        stream, frames = self.stream, []
        for number in sorted(number for number in self._waiting if number <= last_number):
            frame = self._waiting.pop(number)
            self.counts.lost += frame.packet_count - len(frame.bodies)
            self.counts.lost_frames += stream.has_begun * (number - stream.next_number)
            self.counts.lost_frames += not (frame.picture or frame.is_whole)
            follows = frame.is_predicted_refresh or (stream.is_clean and number == stream.next_number)
            stream.next_number, stream.has_begun, stream.is_clean = number + 1, True, follows and frame.is_whole
            frame.calibration = self._calibration = next(iter(frame.all_of(Calibration)), self._calibration)
            frame.frame_ids = self._frame_ids = next((ids.names for ids in frame.all_of(FrameIds)), self._frame_ids)
            if frame.picture and frame.picture.is_refresh:
                stream.is_refresh_asked = stream.is_refresh_due = False
            frame.cues, frame.received_bytes = tuple(self.cues), self.counts.bytes
            frame.groups.clear()
            frames.append(frame)
        return frames


def _is_overdue(frame: CodedFrame, now_s: float) -> bool:
    """Only a predicted frame's packets leave in the order of their indices."""
    has_hole = frame.header.coding.is_predicted and max(frame.bodies, default=-1) >= len(frame.bodies)
    return has_hole or now_s - frame.last_s >= (REORDER_WAIT_S if frame.is_open else _PAUSE_S)


def _runs(indices: list[int]) -> list[tuple[int, int]]:
    """Each with its first index and its count."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(indices), lambda each: each[1] - each[0]))
    return [(run[0][1], len(run)) for run in runs]
