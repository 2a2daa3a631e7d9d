"""Recording a stream so that it plays from its first byte, and so that a live one outlasts a full disk."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.files import has_room
from ...common.output_rule import OutputRule
from ..outputs.sinks import MOST_CAMERAS
from ..support.events import Warnings, log_event
from ..wire.assembly import Assembler, CodedFrame
from ..wire.header import MAX_SEQUENCE
from ..wire.outbound import Allowance
from ..wire.packets import End, FrameHeader, frame_packets, is_end, is_refresh, packet_place
from .recording import RecordingWriter

LONGEST_CHAIN_S = 7.5
"""From a refresh to the request for the next. That comes within 2 s, so damage costs under 10 s of a recording."""
RETRY_S = 0.5
_ROOM_BYTES = 2**16
"""After a failure, a refresh is asked for only once there is room for one."""


@dataclass
class _Chain:
    latest: FrameHeader
    """Of the frame that was written last."""
    refreshed_s: float
    interval_s: float = 0.0
    is_broken: bool = False


class Recorder(RecordingWriter):
    """Each camera's frames are written from a refresh on: from its first, and from the first after a failed write."""

    def __init__(self, path: Path, key: bytes | None = None, *, rule: OutputRule) -> None:
        if path.suffix.lower() != ".sem":
            raise SemlinkError(f"A recording's name ends in .sem; got {path}.")
        super().__init__(path, key, rule=rule)
        self.unwritten_frames, self.is_failing = 0, False
        self._is_live, self._warn, self._retry_s = rule.live, Warnings(), -math.inf
        self._chains: dict[str, _Chain] = {}

    def write(self, frame: CodedFrame) -> bool:
        """Take a frame as it leaves the assembler, in order and repaired, so that a replay decodes the same packets."""
        picture = frame.picture
        return self._add(frame.header, frame.packets(), bool(picture), bool(picture and picture.is_refresh))

    def send(self, packets: Sequence[bytes]) -> None:
        """Take a transmitter's frame."""
        header = packet_place(packets[0])[0]
        self._add(header, packets, not is_end(packets[-1]), any(map(is_refresh, packets)))

    def allowance(self) -> Allowance:
        broken = frozenset(each.latest.stream_id for each in self._chains.copy().values() if self._needs_refresh(each))
        return replace(super().allowance(), wants_refresh=bool(broken), refresh_ids=broken)

    def report(self) -> dict[str, object]:
        return super().report() | {"unwritten_frames": self.unwritten_frames}

    def state_needs(self, camera: str, assembler: Assembler) -> None:
        """Ask for a refresh at once if that camera's frames go unwritten without one, and soon if its chain is long."""
        if (chain := self._chains.get(camera)) is None:
            return
        if self._needs_refresh(chain):
            assembler.ask_for_refresh(camera)
        elif not chain.is_broken and abs(chain.latest.time_s - chain.refreshed_s) + chain.interval_s >= LONGEST_CHAIN_S:
            assembler.ask_for_refresh(camera, soon=True)

    def end(self) -> None:
        """Mark the recording as finished, in place of transmitters that may go on."""
        chains, self._chains = self._chains, {}
        for chain in chains.values() if chains and self._file and self._file.tell() else ():
            header = replace(chain.latest, number=min(chain.latest.number + 1, MAX_SEQUENCE), skipped=0)
            self._stored(frame_packets(header, [End()]))

    def _needs_refresh(self, chain: _Chain) -> bool:
        return chain.is_broken and not self.is_failing

    def _add(self, header: FrameHeader, packets: Sequence[bytes], has_picture: bool, is_refresh: bool) -> bool:
        chain = self._chains.get(header.camera)
        if chain and chain.latest.stream_id != header.stream_id:
            chain = None
        if not is_refresh and (chain is None or chain.is_broken):
            # What comes before a stream's first refresh could never be shown, so it is no loss.
            self.unwritten_frames += has_picture and chain is not None
            self._look_for_room()
            return False
        chain = self._chains[header.camera] = chain or _Chain(header, header.time_s)
        if len(self._chains) > MOST_CAMERAS:
            del self._chains[next(iter(self._chains))]
        chain.is_broken = not self._stored(packets)
        if chain.is_broken:
            self.unwritten_frames += has_picture
            return False
        chain.latest, chain.interval_s = header, abs(header.time_s - chain.latest.time_s)
        if is_refresh:
            chain.refreshed_s = header.time_s
        return True

    def _stored(self, packets: Sequence[bytes]) -> bool:
        is_first = not (self._file and self._file.tell())
        try:
            super().send(packets)
        except (OSError, SemlinkError) as error:
            if not self._is_live:
                raise
            self.is_failing, self._retry_s = True, time.monotonic() + RETRY_S
            self._warn(
                "unwritten", f"Cannot write {self._path}: {error}." if isinstance(error, OSError) else str(error)
            )
            return False
        if is_first:
            log_event(logging.INFO, "writing", f"Writing {self._claim.place}.", path=str(self._claim.place))
        self.is_failing = False
        return True

    def _look_for_room(self) -> None:
        if self.is_failing and time.monotonic() >= self._retry_s:
            self._retry_s = time.monotonic() + RETRY_S
            has = self._file.has_room(_ROOM_BYTES) if self._file else has_room(self._path, _ROOM_BYTES)
            self.is_failing = not has
