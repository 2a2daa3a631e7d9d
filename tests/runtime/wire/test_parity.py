import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime.wire.erasure import missing_rows, parity_rows
from semlink.runtime.wire.packets import FrameHeader, Parity, Patch, parse_packet
from semlink.runtime.wire.parity import Protection, protected_packets

HEADER = FrameHeader(1, 2, 3, 4, 640, 480)


def patches(count):
    return [Patch(800, 400, 3, number, 1, bytes([number % 255 + 1]) * (1 + number % 7)) for number in range(count)]


@given(count=st.integers(1, 64), parities=st.integers(1, 64), seed=st.integers(0, 999))
def test_any_rows_as_many_as_the_data_give_it_back(count, parities, seed):
    draw = random.Random(seed)
    data = [draw.randbytes(draw.randint(1, 20)) for _ in range(count)]
    rows = data + parity_rows(data, parities)
    kept = draw.sample(range(len(rows)), count)
    found = missing_rows(
        range(count),
        {row: rows[row] for row in kept if row < count},
        {row - count: rows[row] for row in kept if row >= count},
    )
    assert found == {row: data[row].ljust(len(rows[-1]), b"\0") for row in range(count) if row not in kept}


def test_the_code_is_the_documented_one():
    def times(first, second):
        product = 0
        for bit in range(7, -1, -1):
            product = product << 1 ^ (0x11D if product & 0x80 else 0) ^ (first if second >> bit & 1 else 0)
        return product

    def over(value, divisor):
        return next(quotient for quotient in range(256) if times(quotient, divisor) == value)

    expected = [
        bytes([over(200, (64 + row) ^ 0) ^ over(7, (64 + row) ^ 1), over(9, (64 + row) ^ 1)]) for row in range(3)
    ]
    assert parity_rows([bytes([200]), bytes([7, 9])], 3) == expected


@pytest.mark.parametrize(("key", "background", "protection"), [(30, 40, (8, 3)), (200, 1, (70, 1)), (1, 5, (3, 0))])
def test_every_body_is_sent_once_with_the_parity_asked_for(key, background, protection):
    bodies = patches(key + background)
    sent = list(map(parse_packet, protected_packets(HEADER, bodies[:key], bodies[key:], Protection(*protection))))
    assert {each.index: each.body for each in sent if isinstance(each.body, Patch)} == dict(enumerate(bodies))
    firsts = [each.index for each in sent if isinstance(each.body, Parity)]
    assert (sum(first < key for first in firsts), sum(first >= key for first in firsts)) == protection
    assert len(sent) == len(bodies) + len(firsts)


def test_a_burst_takes_no_more_than_its_share_of_the_key_packets():
    bodies = patches(72)
    sent = protected_packets(HEADER, bodies[:28], bodies[28:], Protection(8))
    is_key = [parse_packet(packet).index < 28 for packet in sent]
    assert max(sum(is_key[start : start + 4]) for start in range(len(sent))) == 2


def test_parity_grows_with_the_loss_and_goes_to_key_areas_first():
    assert Protection.against(0, 36, 44) == Protection(7, 0)
    assert Protection.against(0.3, 36, 44) == Protection(16, 15)
    assert Protection.against(0, 0, 80) == Protection.against(0, 3, 3) == Protection(0, 0)
