"""Small named messages beside the video, in either direction. It owns no socket, and is given its clock."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ...common.errors import SemlinkError
from .feedback.control import MAX_PARCEL_BYTES, Piece
from .recent import put_last

RESERVED_PREFIX = "semlink."
NEW_PEER = RESERVED_PREFIX + "peer"
"""It is taken, with no data, whenever the other end is a new run, and ahead of that run's messages."""
MAX_NAME_BYTES = 64
PIECE_BYTES = 1000
"""Also the most that a message may hold of which only the newest counts."""
MAX_RELIABLE_BYTES, MAX_BULK_BYTES = 16 * 2**10, 4 * 2**20
MAX_WAITING_MESSAGES, MAX_WAITING_BYTES = 2**14, 8 * 2**20
"""In each lane, at each end."""
MAX_NEWEST_NAMES = 256
MESSAGE_BPS = 1e6
"""The most that they take of a way with no known limit. Of any other, they take half."""
_USERS, _BULK, _NEWEST, _RECEIPT, _MORE = 1, 2, 4, 8, 16
"""The bits of a piece's kind. The lowest two are its lane, so that no user's backlog or large message delays ours."""
_LANES = range(4)
_WINDOW_PIECES, _KNOWN_PEERS = 256, 16
_RECEIPT_S, _QUICK_TRIES = 0.03, 4
"""What a receipt may take besides the round trip. After so many tries, each waits twice as long, up to a second."""
_BURST_S = 0.1
"""Small messages may run this far ahead of their rate."""


@dataclass(frozen=True)
class Message:
    name: str
    data: bytes
    age_s: float
    """From its `send` to this `take`, to within the two clocks' uncertainty."""


@dataclass
class _Flying:
    piece: Piece
    first: int
    """The number of its message's first piece."""
    tries: int = 0
    due_s: float = -math.inf
    has_arrived: bool = False


class _Outbox:
    """One lane's pieces. A message stays until all of it is confirmed, so that a new peer can be sent all of it."""

    def __init__(self) -> None:
        self.pieces: dict[int, _Flying] = {}
        self.messages = self.size_bytes = self.floor = self.confirmed = 0

    def add(self, lane: int, name: str, data: bytes, now_s: float) -> None:
        first, starts = self.floor + len(self.pieces), range(0, len(data) or 1, PIECE_BYTES)
        for number, start in enumerate(starts, first):
            kind, own_name = (lane, name) if start == starts[-1] else (lane | _MORE, "")
            piece = Piece(kind, number, 0, now_s, own_name, data[start : start + PIECE_BYTES])
            self.pieces[number] = _Flying(piece, first)
        self.messages, self.size_bytes = self.messages + 1, self.size_bytes + len(data)

    def window(self) -> Iterator[_Flying]:
        """The first is repeated even if it has arrived, to ask a peer whose inbox was full for another receipt."""
        for number in range(self.confirmed, min(self.confirmed + _WINDOW_PIECES, self.floor + len(self.pieces))):
            if not self.pieces[number].has_arrived or number == self.confirmed:
                yield self.pieces[number]

    def confirm(self, receipt: Piece) -> None:
        if not self.confirmed <= receipt.number <= self.floor + len(self.pieces):
            return
        self.confirmed, arrived = receipt.number, int.from_bytes(receipt.data, "little")
        for flying in self.window():
            flying.has_arrived |= bool(arrived >> (flying.piece.number - receipt.number) & 1)
        floor = self.pieces[self.confirmed].first if self.confirmed in self.pieces else self.confirmed
        for piece in (self.pieces.pop(number).piece for number in range(self.floor, floor)):
            self.messages -= not piece.kind & _MORE
            self.size_bytes -= len(piece.data)
        self.floor = floor

    def start_again(self) -> None:
        self.confirmed = self.floor
        self.pieces = {number: _Flying(each.piece, each.first) for number, each in self.pieces.items()}


@dataclass
class _Inbox:
    """One lane's pieces from one peer."""

    next_number: int = 0
    early: dict[int, Piece] = field(default_factory=dict)
    begun: bytearray = field(default_factory=bytearray)
    owes_receipt: bool = False

    def add(self, piece: Piece) -> None:
        if (floor := piece.number - piece.behind) > self.next_number:
            # Those before went to an earlier run of this end.
            self.next_number, self.begun = floor, bytearray()
            self.early = {number: each for number, each in self.early.items() if number >= floor}
        if 0 <= piece.number - self.next_number < _WINDOW_PIECES:
            self.early.setdefault(piece.number, piece)
        self.owes_receipt = True

    def next_whole(self, most_bytes: int) -> Piece | None:
        while piece := self.early.pop(self.next_number, None):
            self.next_number, self.owes_receipt = self.next_number + 1, True
            self.begun += piece.data if len(self.begun) <= most_bytes else b""
            if not piece.kind & _MORE:
                data, self.begun = bytes(self.begun), bytearray()
                if len(data) <= most_bytes:
                    return replace(piece, data=data)
        return None

    def receipt(self, lane: int) -> Piece:
        self.owes_receipt = False
        arrived = sum(1 << (number - self.next_number) for number in self.early)
        bits = arrived.to_bytes(math.ceil(arrived.bit_length() / 8), "little")
        return Piece(lane | _RECEIPT, self.next_number % 2**32, 0, 0.0, "", bits)


@dataclass
class _Peer:
    inboxes: list[_Inbox] = field(default_factory=lambda: [_Inbox() for _ in _LANES])
    newest: dict[str, int] = field(default_factory=dict)
    """The highest number that has come under each name."""


class Messenger:
    """One end's messages. Any thread may `send` and `take`. The other methods are for the link that carries them."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.peer: bytes | None = None
        """The token of the other end's run."""
        self.ahead_s = 0.0
        """Of the clock by which times travel, which is the transmitter's."""
        self.wake: Callable[[], None] = lambda: None
        """It is called when there is something new to carry."""
        self._clock, self._changed = clock, threading.Condition()
        self._outboxes, self._peers = [_Outbox() for _ in _LANES], dict[bytes, _Peer]()
        self._newest: dict[str, Piece] = {}
        self._newest_number, self._paid_s = 0, -math.inf
        self._arrived: dict[bool, deque[Piece]] = {True: deque(), False: deque()}
        """By whether they are reserved."""
        self._arrived_newest: dict[bool, dict[str, Piece]] = {True: {}, False: {}}
        self._arrived_bytes: Counter[bool] = Counter()

    @property
    def unconfirmed(self) -> int:
        """The count of reliable messages that the other end is not yet known to have."""
        return sum(outbox.messages for outbox in self._outboxes)

    def send(self, name: str, data: bytes, *, reliable: bool = True, bulk: bool = False) -> None:
        """A reliable message arrives once and in order. Any other is sent once, and replaces older ones of its name.

        One that is `bulk` is reliable, may be large, and gives way to the others.
        """
        lane = _lane(name, bulk=bulk)
        most_bytes = _most_bytes(lane) if reliable or bulk else PIECE_BYTES
        if not isinstance(data, bytes | bytearray | memoryview):
            raise SemlinkError(f"A message's data must be bytes; got {type(data).__name__}.")
        if len(data := bytes(data)) > most_bytes:
            raise SemlinkError(f"Such a message holds at most {most_bytes:,} bytes, and {name!r} has {len(data):,}.")
        with self._changed:
            if reliable or bulk:
                outbox = self._outboxes[lane]
                if outbox.messages >= MAX_WAITING_MESSAGES or outbox.size_bytes + len(data) > MAX_WAITING_BYTES:
                    raise SemlinkError("Too many messages wait for the other end. Send fewer, or send this one later.")
                outbox.add(lane, name, data, self._clock())
            else:
                if name not in self._newest and len(self._newest) >= MAX_NEWEST_NAMES:
                    raise SemlinkError(f"At most {MAX_NEWEST_NAMES} names may wait with their newest message.")
                self._newest_number += 1
                self._newest[name] = Piece(lane | _NEWEST, self._newest_number, 0, self._clock(), name, data)
        self.wake()

    def take(self, timeout_s: float = 0.0, *, reserved: bool = False) -> list[Message]:
        """Return all that have come, or wait this long for one. Those with `reserved` names are taken apart."""
        with self._changed:
            arrived, newest = self._arrived[reserved], self._arrived_newest[reserved]
            self._changed.wait_for(lambda: arrived or newest, timeout_s)
            pieces, was_full, now_s = [*arrived, *newest.values()], self._is_full(reserved), self._clock()
            arrived.clear()
            newest.clear()
            self._arrived_bytes[reserved] = 0
            self._deliver()
        if was_full:
            self.wake()
        return [Message(piece.name, piece.data, max(0.0, now_s - piece.sent_s)) for piece in pieces]

    def meet(self, peer: bytes) -> None:
        """Take the token of a run that has shown that it is live. What is unconfirmed goes to that run."""
        with self._changed:
            if peer == self.peer:
                return
            self.peer = peer
            put_last(self._peers, peer, self._peers.get(peer) or _Peer(), _KNOWN_PEERS)
            for outbox in self._outboxes:
                outbox.start_again()
            ours = self._arrived[True]
            self._arrived_newest[True].clear()
            if not (ours and ours[-1].name == NEW_PEER):
                ours.append(Piece(0, 0, 0, self._clock(), NEW_PEER, b""))
            self._changed.notify_all()

    def push(self, pieces: tuple[Piece, ...]) -> bool:
        """Take a parcel from the peer. It is used only if all of it is well formed, and that is returned."""
        with self._changed:
            if self.peer is None or not all(map(_is_well_formed, pieces)):
                return False
            peer = self._peers[self.peer]
            for piece in (replace(each, sent_s=each.sent_s - self.ahead_s) for each in pieces):
                lane = piece.kind % len(_LANES)
                if piece.kind & _RECEIPT:
                    self._outboxes[lane].confirm(piece)
                elif not piece.kind & _NEWEST:
                    peer.inboxes[lane].add(piece)
                elif piece.number > peer.newest.get(piece.name, -1):
                    put_last(peer.newest, piece.name, piece.number, MAX_NEWEST_NAMES)
                    put_last(self._arrived_newest[not lane & _USERS], piece.name, piece, MAX_NEWEST_NAMES)
            self._deliver()
            self._changed.notify_all()
            return True

    @property
    def deadline_s(self) -> float:
        """When `pieces` has something to give."""
        with self._changed:
            if self.peer is None:
                return math.inf
            if self._newest or any(inbox.owes_receipt for inbox in self._peers[self.peer].inboxes):
                return self._free_s(0)
            busy = ((lane, outbox.window()) for lane, outbox in enumerate(self._outboxes) if outbox.pieces)
            due_s = [max(self._free_s(lane), min(each.due_s for each in window)) for lane, window in busy]
            return min(due_s, default=math.inf)

    def pieces(self, now_s: float, round_trip_s: float) -> tuple[Piece, ...]:
        """Return the next parcel's, the most urgent first, and count them as sent. Then `pay` for the parcel."""
        with self._changed:
            if self.peer is None or self._free_s(0) > now_s:
                return ()
            inboxes = self._peers[self.peer].inboxes
            pieces = [inbox.receipt(lane) for lane, inbox in enumerate(inboxes) if inbox.owes_receipt]
            room_bytes = MAX_PARCEL_BYTES - sum(piece.size_bytes for piece in pieces)
            for piece, flying in self._due(now_s):
                if (room_bytes := room_bytes - piece.size_bytes) < 0 or (pieces and is_bulk(piece)):
                    break
                pieces.append(replace(piece, sent_s=piece.sent_s + self.ahead_s))
                if flying is None:
                    del self._newest[piece.name]
                    continue
                flying.tries, wait_s = flying.tries + 1, round_trip_s + _RECEIPT_S
                slower_s = wait_s * 2 ** min(flying.tries - _QUICK_TRIES, _QUICK_TRIES)
                flying.due_s = now_s + max(wait_s, min(slower_s, 1.0))
            return tuple(pieces)

    def pay(self, size_bytes: int, rate_bps: float, now_s: float) -> None:
        self._paid_s = max(self._paid_s, now_s) + 8 * size_bytes / rate_bps

    def _due(self, now_s: float) -> Iterator[tuple[Piece, _Flying | None]]:
        for lane, outbox in enumerate(self._outboxes):
            for flying in outbox.window() if self._free_s(lane) <= now_s else ():
                if flying.due_s <= now_s:
                    yield replace(flying.piece, behind=flying.piece.number - outbox.floor), flying
            if not lane and self._newest:
                yield from [(piece, None) for piece in self._newest.values()]

    def _free_s(self, lane: int) -> float:
        return self._paid_s if lane & _BULK else self._paid_s - _BURST_S

    def _is_full(self, reserved: bool) -> bool:
        is_many = len(self._arrived[reserved]) >= MAX_WAITING_MESSAGES
        return is_many or self._arrived_bytes[reserved] >= MAX_WAITING_BYTES

    def _deliver(self) -> None:
        """While nobody takes them, they stay unconfirmed, and the sender holds the rest."""
        for lane, inbox in enumerate(self._peers[self.peer].inboxes if self.peer else ()):
            reserved = not lane & _USERS
            while not self._is_full(reserved) and (message := inbox.next_whole(_most_bytes(lane))):
                self._arrived[reserved].append(message)
                self._arrived_bytes[reserved] += len(message.data)


def check_user_name(name: str) -> None:
    if not _lane(name, bulk=False) & _USERS:
        raise SemlinkError(f"Names that start with {RESERVED_PREFIX!r} are semlink's own. Give {name!r} another.")


def is_bulk(piece: Piece) -> bool:
    """If so, it is first in its parcel."""
    return piece.kind & (_BULK | _RECEIPT) == _BULK


def _lane(name: str, *, bulk: bool) -> int:
    if not _is_name(name):
        raise SemlinkError(f"A message's name is printable text of 1 to {MAX_NAME_BYTES} bytes; got {name!r:.80}.")
    return _BULK * bulk | _USERS * (not name.startswith(RESERVED_PREFIX))


def _is_name(name: object) -> bool:
    is_text = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES
    return is_text and name != NEW_PEER


def _most_bytes(lane: int) -> int:
    return MAX_BULK_BYTES if lane & _BULK else MAX_RELIABLE_BYTES


def _is_well_formed(piece: Piece) -> bool:
    form = piece.kind - piece.kind % len(_LANES)
    if form in (_RECEIPT, _MORE):
        return not piece.name and len(piece.data) <= PIECE_BYTES
    is_named = _is_name(piece.name) and _lane(piece.name, bulk=False) == piece.kind & _USERS
    return form in (0, _NEWEST) and is_named and len(piece.data) <= PIECE_BYTES
