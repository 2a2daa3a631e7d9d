import hashlib
import hmac

import pytest
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime.wire.packets import FULL_PACKET_BYTES, MAX_PACKET_BYTES, BadPacketError
from semlink.runtime.wire.sealing import MAX_SESSIONS, REPLAY_WINDOW, Direction, Opener, ReplayedError, Sealer

KEY, SESSION = bytes(range(32)), b"twelve bytes"


def sealer(session=SESSION, key=KEY, direction=Direction.FORWARD):
    return Sealer(key, direction, session)


@pytest.fixture
def opener():
    return Opener(KEY, Direction.FORWARD)


def test_the_layout_is_the_documented_one():
    sealing = sealer()
    datagram = [sealing.seal(b"hello") for _ in range(3)][-1]
    session_key = hmac.digest(hmac.digest(SESSION, KEY, hashlib.sha256), b"semlink 1 forward\1", hashlib.sha256)
    assert datagram[:20] == b"SE" + SESSION + b"\2\0\0\0\0\0"
    assert ChaCha20Poly1305(session_key).decrypt(b"\2" + bytes(11), datagram[20:], datagram[:20]) == b"hello"
    assert len(sealing.seal(bytes(FULL_PACKET_BYTES))) == MAX_PACKET_BYTES


def test_every_flipped_bit_and_every_cut_is_refused_and_spoils_nothing(opener):
    datagram = sealer().seal(b"hello")
    size = len(datagram)
    flipped = [(int.from_bytes(datagram, "big") ^ 1 << bit).to_bytes(size, "big") for bit in range(8 * size)]
    for damaged in flipped + [datagram[:length] for length in range(size)]:
        with pytest.raises(BadPacketError):
            opener.open(damaged)
    assert not opener._sessions
    assert opener.open(datagram)[1] == b"hello"


@pytest.mark.parametrize("other", [{"key": bytes(32)}, {"direction": Direction.BACK}, {"direction": Direction.STORED}])
def test_another_key_or_direction_opens_nothing(opener, other):
    with pytest.raises(BadPacketError):
        opener.open(sealer(**other).seal(b"hello"))


def test_a_restart_repeats_no_key_stream():
    first, second = (sealer(session).seal(bytes(64))[20:] for session in (SESSION, b"other twelve"))
    assert sum(a == b for a, b in zip(first, second, strict=True)) < 5


@given(st.lists(st.integers(0, 19), max_size=60))
def test_each_datagram_opens_once_in_any_order(order):
    sealing, opener, opened = sealer(), Opener(KEY, Direction.FORWARD), []
    datagrams = [sealing.seal(bytes([number])) for number in range(20)]
    for number in order:
        try:
            opened += opener.open(datagrams[number])[1]
        except ReplayedError:
            continue
    assert opened == list(dict.fromkeys(order))


def test_a_datagram_older_than_the_window_is_refused(opener):
    sealing = sealer()
    datagrams = [sealing.seal(b"") for _ in range(REPLAY_WINDOW + 1)]
    opener.open(datagrams[-1])
    opener.open(datagrams[1])
    with pytest.raises(ReplayedError):
        opener.open(datagrams[0])


def test_the_memory_of_sessions_is_bounded_and_keeps_the_live_one(opener):
    live = sealer()
    first = live.seal(b"")
    opener.open(first)
    for number in range(MAX_SESSIONS + 10):
        opener.open(sealer(number.to_bytes(12, "big")).seal(b""))
        opener.open(live.seal(b""))
    assert len(opener._sessions) == MAX_SESSIONS
    with pytest.raises(ReplayedError):
        opener.open(first)
