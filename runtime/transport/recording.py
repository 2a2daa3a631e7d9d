"""`.sem` recordings: a signature, then each packet after its length."""

import io
import logging
import mmap
import secrets
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...common.errors import SemlinkError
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
_log = logging.getLogger(__name__)


class RecordingWriter:
    """Writes frame by frame, so that a power cut or a full disk leaves a recording."""

    live = False

    def __init__(self, path: Path, key: bytes | None = None, *, rule: OutputRule | None = None) -> None:
        if path.exists() and not path.is_file():
            raise SemlinkError(f"{path} exists, and is not a file. Choose another name.")
        self._path, self._claim = path, (rule or OutputRule()).claim(path)
        self._sealer = Sealer(key, Direction.STORED, secrets.token_bytes(SESSION_BYTES)) if key else None
        self._file: io.FileIO | None = None
        self._whole_bytes = 0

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

    def set_origin(self, origin_s: float) -> None:
        """A recording holds only the capture times themselves."""

    def report(self) -> dict[str, object]:
        return {"encrypted": self._sealer is not None}

    def send(self, packets: Sequence[bytes]) -> None:
        stored = map(self._sealer.seal, packets) if self._sealer else packets
        data = b"".join(len(packet).to_bytes(_LENGTH_BYTES, "little") + packet for packet in stored)
        if not self._whole_bytes:
            data = _SIGNATURE + bytes([RECORDING_VERSION | _SEALED_FLAG * bool(self._sealer)]) + data
        with full_disk_named(self._path):
            self._write(data)

    def _write(self, data: bytes) -> None:
        if self._file is None:
            self._file = io.FileIO(self._claim.place, "w")
        unwritten = memoryview(data)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError:
            self._file.seek(self._file.truncate(self._whole_bytes))
            raise
        self._whole_bytes += len(data)


class RecordingReader:
    def __init__(self, path: Path, key: bytes | None = None) -> None:
        self.name = str(path)
        self.overhead_bytes = 0
        """Of the seals read so far."""
        if not path.is_file():
            raise SemlinkError(f"There is no recording at {path}.")
        with path.open("rb") as file:
            start = file.read(len(_SIGNATURE) + 1)
        if start[:-1] != _SIGNATURE:
            raise SemlinkError(f"{path} is not a semlink recording. `semlink transmit --to FILE.sem` writes one.")
        if (version := start[-1] & ~_SEALED_FLAG) > RECORDING_VERSION:
            raise SemlinkError(f"{path} has recording format {version}, newer than this release. Upgrade semlink.")
        if start[-1] & _SEALED_FLAG and not key:
            raise SemlinkError(f"{path} is encrypted. Only `semlink receive` with its --key-file opens it.")
        if key and not start[-1] & _SEALED_FLAG:
            raise SemlinkError(f"{path} is not encrypted, so no key vouches for it. Leave out --key-file to read it.")
        self._opener = Opener(key, Direction.STORED) if key else None
        self._file = path.open("rb")
        self._file.seek(len(start))

    def __enter__(self) -> "RecordingReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def packets(self) -> Iterator[bytes]:
        """Yield every intact packet. After damage, which may have hit a length, look for the next one."""
        damage_at: int | None = None
        warned = False
        while prefix := self._file.read(_LENGTH_BYTES):
            start = self._file.tell()
            stored = self._file.read(min(int.from_bytes(prefix, "little"), MAX_PACKET_BYTES))
            if packet := self._opened(stored):
                if damage_at and not warned:
                    warned = True
                    _log.warning("%s is damaged at byte %d. The packets there count as lost.", self.name, damage_at)
                yield packet
                continue
            damage_at = damage_at or start
            with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
                found = whole.find(SEALED_MAGIC if self._opener else MAGIC, start + 1)
            if found < 0:
                break
            self._file.seek(found - _LENGTH_BYTES)
        if self._opener and not self.overhead_bytes:
            raise SemlinkError(f"This key opens nothing in {self.name}. Give --key-file the key that it was made with.")

    def _opened(self, stored: bytes) -> bytes | None:
        if not self._opener:
            return stored if is_intact(stored) else None
        try:
            _, packet = self._opener.open(stored)
        except (BadPacketError, ReplayedError):
            return None
        self.overhead_bytes += SEAL_BYTES
        return packet
