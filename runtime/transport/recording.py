"""`.sem` recordings: a signature, then each packet after its length."""

import logging
import math
import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ...common.errors import SemlinkError
from ...common.files import GrowingFile
from ...common.output_rule import OutputRule, full_disk_named
from ..wire.outbound import Allowance
from ..wire.packets import MAGIC, MAX_PACKET_BYTES, BadPacketError, is_intact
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


class RecordingWriter:
    """Writes frame by frame, so that a power cut or a full disk leaves a recording."""

    live = False

    def __init__(self, path: Path, key: bytes | None = None, *, rule: OutputRule | None = None) -> None:
        if path.exists() and not path.is_file():
            raise SemlinkError(f"{path} exists, and is not a file. Choose another name.")
        self._path, self._claim = path, (rule or OutputRule()).claim(path)
        self._sealer = Sealer(key, Direction.STORED, secrets.token_bytes(SESSION_BYTES)) if key else None
        self._file: GrowingFile | None = None

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._file:
            self._file.close()
        self._claim.__exit__(kind, error, traceback)

    def wait_for_receiver(self, stop: threading.Event) -> None:
        """A recording is read later."""

    def allowance(self) -> Allowance:
        return Allowance(seal_bytes=SEAL_BYTES if self._sealer else 0)

    def report(self) -> dict[str, object]:
        return {"encrypted": self._sealer is not None}

    def send(self, packets: Sequence[bytes]) -> None:
        stored = map(self._sealer.seal, packets) if self._sealer else packets
        data = b"".join(len(packet).to_bytes(_LENGTH_BYTES, "little") + packet for packet in stored)
        with full_disk_named(self._path):
            self._file = self._file or GrowingFile(self._claim.place)
            self._file.add(data if self._file.tell() else _header(bool(self._sealer)) + data)


class RecordingReader:
    """Damage costs only the packets that it touches, even at the file's start."""

    def __init__(self, path: Path, key: bytes | None = None) -> None:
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
        self._file = path.open("rb")

    def __enter__(self) -> "RecordingReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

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
