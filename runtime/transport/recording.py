"""`.sem` recordings: a signature, then each packet after its length."""

import logging
import math
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ...common.errors import SemlinkError
from ...common.files import GrowingFile, has_room
from ...common.output_rule import OutputRule, full_disk_named
from ..outputs.sinks import MOST_CAMERAS
from ..support.events import Warnings, log_event
from ..wire.assembly import Assembler, CodedFrame
from ..wire.header import MAX_SEQUENCE
from ..wire.outbound import Allowance
from ..wire.packets import (
    MAGIC,
    MAX_PACKET_BYTES,
    BadPacketError,
    End,
    FrameHeader,
    frame_packets,
    is_end,
    is_intact,
    is_refresh,
    packet_place,
)
from ..wire.recent import put_last
from ..wire.sealing import SEAL_BYTES, SEALED_MAGIC, SESSION_BYTES, Direction, Opener, ReplayedError, Sealer

RECORDING_VERSION = 1
_SEALED_FLAG = 0x80
"""In the version's byte, so that a release which cannot open it says to upgrade."""
# The first byte and the line ends show up a file that was copied as text.
_SIGNATURE = b"\x89semlink\r\n"
_LENGTH_BYTES = 2
_READ_BYTES, _SEARCHED_BYTES = 2**20, 2**24
"""A file with no signature is a damaged recording if a packet lies this near its start."""
_MOST_FALSE_STARTS = 10_000
"""In a row. Noise has one in 3 MB."""
_log = logging.getLogger(__name__)
LONGEST_CHAIN_S = 7.5
"""From a refresh to the request for the next. That comes within 2 s, so damage costs under 10 s of a recording."""
RETRY_S = 0.5
_ROOM_BYTES = 2**16
"""After a failure, a refresh is asked for only once there is room for one."""


class RecordingWriter(ExitStack):
    """Writes frame by frame, so that a power cut or a full disk leaves a recording."""

    def __init__(self, path: Path, key: bytes | None = None, *, rule: OutputRule | None = None) -> None:
        if path.exists() and not path.is_file():
            raise SemlinkError(f"{path} exists, and is not a file. Choose another name.")
        super().__init__()
        self._path, self._claim = path, self.enter_context((rule or OutputRule()).claim(path))
        self._sealer = Sealer(key, Direction.STORED, secrets.token_bytes(SESSION_BYTES))
        self._file: GrowingFile | None = None

    def allowance(self) -> Allowance:
        return Allowance(seal_bytes=self._sealer.added_bytes)

    def report(self) -> dict[str, object]:
        return {"encrypted": bool(self._sealer.added_bytes)}

    def send(self, packets: Sequence[bytes]) -> None:
        stored = map(self._sealer.seal, packets)
        data = b"".join(len(packet).to_bytes(_LENGTH_BYTES, "little") + packet for packet in stored)
        with full_disk_named(self._path):
            self._file = self._file or self.enter_context(GrowingFile(self._claim.place))
            self._file.add(data if self._file.tell() else _header(bool(self._sealer.added_bytes)) + data)


class RecordingReader(ExitStack):
    """Damage costs only the packets that it touches, even at the file's start."""

    def __init__(self, path: Path, key: bytes | None = None) -> None:
        super().__init__()
        self.name, self._key = str(path), key
        self.overhead_bytes = 0
        """Of the seals read so far."""
        if not path.is_file():
            raise SemlinkError(f"There is no recording at {path}.")
        with path.open("rb") as file:
            start = file.read(len(_header(False)))
            self._has_header = start == _header(bool(key))
            version = start[-1] & ~_SEALED_FLAG if start[:-1] == _SIGNATURE else RECORDING_VERSION
            # A version that is one bit from ours may be damage.
            is_newer = (version ^ RECORDING_VERSION).bit_count() > 1
            if not self._has_header and (is_newer or not any(self._scanned(file, _SEARCHED_BYTES))):
                raise SemlinkError(f"{path} {_why_unreadable(start)}")
        self._file = self.enter_context(path.open("rb"))

    def packets(self) -> Iterator[bytes]:
        """Yield every intact packet."""
        expected_at, has_warned = len(_header(False)) * self._has_header, False
        for at, end, packet in self._scanned(self._file):
            if at != expected_at and not has_warned:
                has_warned = True
                _log.warning("%s is damaged at byte %d. The packets there count as lost.", self.name, expected_at)
            expected_at = end
            self.overhead_bytes += SEAL_BYTES * bool(self._key)
            yield packet
        if self._key and not self.overhead_bytes:
            raise SemlinkError(f"This key opens nothing in {self.name}. Give --key-file the key that it was made with.")

    def _scanned(self, file: BinaryIO, most_bytes: float = math.inf) -> Iterator[tuple[int, int, bytes]]:
        """Each packet, after where its record starts and ends. Damage may have hit a length, so none is relied on."""
        opener = Opener(self._key, Direction.STORED) if self._key else None
        starts = re.compile(b"(?s).[\0-%c]%s" % (MAX_PACKET_BYTES >> 8, SEALED_MAGIC if opener else MAGIC))
        data, data_at, at, false_starts = b"", file.seek(0), 0, 0
        while data_at < most_bytes and false_starts < _MOST_FALSE_STARTS:
            more = file.read(_READ_BYTES)
            data, data_at, at = data[at:] + more, data_at + at, 0
            last = len(data) - (_LENGTH_BYTES + MAX_PACKET_BYTES if more else 0)
            while (found := starts.search(data, at)) and found.start() < last and false_starts < _MOST_FALSE_STARTS:
                body = found.start() + _LENGTH_BYTES
                end = body + int.from_bytes(data[found.start() : body], "little")
                if packet := _opened(data[body:end], opener):
                    at, false_starts = end, 0
                    yield data_at + found.start(), data_at + end, packet
                else:
                    at, false_starts = found.start() + 1, false_starts + 1
            at = max(at, last)
            if not more:
                return


def _header(is_sealed: bool) -> bytes:
    return _SIGNATURE + bytes([RECORDING_VERSION | _SEALED_FLAG * is_sealed])


def _why_unreadable(start: bytes) -> str:
    if start[:-1] != _SIGNATURE:
        return "is not a semlink recording. `semlink transmit --to FILE.sem` writes one."
    if (version := start[-1] & ~_SEALED_FLAG) > RECORDING_VERSION:
        return f"has recording format {version}, newer than this release. Upgrade semlink."
    if start[-1] & _SEALED_FLAG:
        return "is encrypted. Only `semlink receive` with its --key-file opens it."
    return "is not encrypted, so no key vouches for it. Leave out --key-file to read it."


def _opened(stored: bytes, opener: Opener | None) -> bytes | None:
    if not opener:
        return stored if is_intact(stored) else None
    try:
        return opener.open(stored)[1]
    except (BadPacketError, ReplayedError):
        return None


@dataclass
class _Chain:
    latest: FrameHeader
    """Of the frame that was written last."""
    refreshed_s: float
    interval_s: float = 0.0
    is_broken: bool = False


class Recorder(RecordingWriter):
    """A recording that plays from its first byte, and that outlasts a full disk if it is live.

    Each camera's frames are written from a refresh on: from its first, and from the first after a failed write.
    """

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
        chain = put_last(self._chains, header.camera, chain or _Chain(header, header.time_s), MOST_CAMERAS)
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
            fault = f"Cannot write {self._path}: {error}." if isinstance(error, OSError) else str(error)
            self._warn("unwritten", fault)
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
