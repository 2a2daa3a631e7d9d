"""Authenticated encryption of datagrams, with replay protection. docs/format.md gives the layout."""

from dataclasses import dataclass
from enum import Enum

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ...common.errors import SemlinkError
from .packets import MAX_PACKET_BYTES, BadPacketError
from .recent import put_last

KEY_BYTES = 32
SESSION_BYTES = 12
SEALED_MAGIC = b"SE"
_COUNTER_BYTES, _NONCE_BYTES, _TAG_BYTES = 6, 12, 16
_COUNTER_START = len(SEALED_MAGIC) + SESSION_BYTES
_HEADER_BYTES = _COUNTER_START + _COUNTER_BYTES
SEAL_BYTES = _HEADER_BYTES + _TAG_BYTES
LAST_COUNTER = 2 ** (8 * _COUNTER_BYTES) - 1
REPLAY_WINDOW = 4096
MAX_SESSIONS = 1024


class Direction(Enum):
    """Each has its own keys, so that no datagram can be reflected to its sender."""

    FORWARD = b"semlink 1 forward"
    BACK = b"semlink 1 back"
    STORED = b"semlink 1 stored"


class ReplayedError(SemlinkError):
    """The datagram is genuine, but it has been seen before or is too old to tell."""


def _cipher(key: bytes, direction: Direction, session_id: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(SHA256(), KEY_BYTES, salt=session_id, info=direction.value).derive(key))


def _nonce(header: bytes) -> bytes:
    return header[_COUNTER_START:].ljust(_NONCE_BYTES, b"\0")


class Sealer:
    """`session_id` must be fresh random bytes. It gives the run its own key, so counting from 0 repeats no nonce."""

    def __init__(self, key: bytes | None, direction: Direction, session_id: bytes) -> None:
        self._start, self._cipher = SEALED_MAGIC + session_id, _cipher(key, direction, session_id) if key else None
        self._counter, self.added_bytes = 0, SEAL_BYTES if key else 0

    def seal(self, data: bytes) -> bytes:
        """With no key, the data passes as it is."""
        if self._cipher is None:
            return data
        header = self._start + self._counter.to_bytes(_COUNTER_BYTES, "little")
        self._counter += 1
        return header + self._cipher.encrypt(_nonce(header), data, header)


@dataclass(eq=False)
class Session:
    id: bytes
    cipher: ChaCha20Poly1305
    highest: int = -1
    seen: int = 0
    """A bit for each counter, from the highest downwards."""
    latest: int = -1
    """The counter of the datagram that was opened last."""
    seen_before: int | None = None
    """The highest counter that an earlier receiver took, once that has been looked up."""
    has_answered: bool = False
    """Whether it has shown that it is running now, and is no recording."""

    def accept(self, counter: int) -> None:
        if counter > self.highest:
            shift = min(counter - self.highest, REPLAY_WINDOW)
            self.highest, self.seen = counter, (self.seen << shift) & ((1 << REPLAY_WINDOW) - 1)
        behind = self.highest - counter
        if behind >= REPLAY_WINDOW or self.seen >> behind & 1:
            raise ReplayedError("The datagram is a repeat.")
        self.seen, self.latest = self.seen | 1 << behind, counter


class Opener:
    """It keeps nothing of a datagram that fails its tag."""

    def __init__(self, key: bytes | None, direction: Direction) -> None:
        self._key, self._direction = key, direction
        self._sessions: dict[bytes, Session] = {}

    def open(self, datagram: bytes) -> tuple[Session | None, bytes]:
        if not self._key:
            return None, datagram
        if not (SEAL_BYTES <= len(datagram) <= MAX_PACKET_BYTES and datagram.startswith(SEALED_MAGIC)):
            raise BadPacketError("The datagram is not sealed.")
        header, session_id = datagram[:_HEADER_BYTES], datagram[len(SEALED_MAGIC) : _COUNTER_START]
        session = self._sessions.get(session_id) or Session(session_id, _cipher(self._key, self._direction, session_id))
        try:
            data = session.cipher.decrypt(_nonce(header), datagram[_HEADER_BYTES:], header)
        except InvalidTag:
            raise BadPacketError("The datagram is forged or damaged, or was sealed with another key.") from None
        session.accept(int.from_bytes(header[_COUNTER_START:], "little"))
        return put_last(self._sessions, session_id, session, MAX_SESSIONS), data
