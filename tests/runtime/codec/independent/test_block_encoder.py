from dataclasses import replace

import numpy as np
import pytest
from semlink.runtime import Box, Receiver, Transmitter
from semlink.runtime.codec.independent.encoder import AnalysedPair
from semlink.runtime.codec.independent.rate import Tiers
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.packets import Patch, parse_packet
from support import pushed, stereo_pair, stereo_pairs

TILE_PX = 96


def tile(index, weight):
    return Box(TILE_PX * index, TILE_PX, TILE_PX * (index + 1), 2 * TILE_PX, "thing", weight=weight)


def tiles_db(backend, boxes, ratio):
    """The quality of each of a row of tiles that all show the same."""
    own = stereo_pair(320, 240).left[100 : 100 + TILE_PX, 100 : 100 + TILE_PX]
    view = np.tile(own, (4, 6, 1))
    packets = Transmitter(ratio=ratio, coding="independent", backend=backend).encode(view, view, boxes=(boxes, boxes))
    (frame,) = pushed(Receiver(backend=backend), packets)
    assert frame.lost_fraction == 0
    assert 0.9 <= sum(map(len, packets)) * ratio / (2 * view.size) <= 1
    return [psnr_db(own, each) for each in np.split(frame.left[TILE_PX : 2 * TILE_PX], 6, 1)]


@pytest.mark.parametrize("ratio", [15, 40, 150])
def test_weights_order_the_quality_of_key_areas_and_the_heaviest_wins_an_overlap(int8, ratio):
    boxes = [tile(1, 1), tile(2, 4), tile(3, 1), tile(3, 4), tile(4, 1 / 16)]
    _, plain, heavy, both, light, background = tiles_db(int8, boxes, ratio)
    assert min(heavy, both) > plain + 2
    assert plain > light + 2
    assert light > background - 0.5


def test_boxes_of_one_weight_share_their_patches(int8):
    pair, boxes = stereo_pair(400, 240), [tile(0, 1), tile(2, 1)]
    packets = Transmitter(ratio=20, backend=int8).encode(pair.left, pair.right, boxes=(boxes, []))
    assert len({body.key_step for packet in packets if isinstance(body := parse_packet(packet).body, Patch)}) == 1


def test_many_weights_fall_into_few_tiers_of_near_ones():
    weights = [16, 15, 4, 1.1, 1, 0.1]
    tiers = Tiers.of(([tile(index, weight) for index, weight in enumerate(weights)], []), 6 * TILE_PX, 2 * TILE_PX)
    assert np.take(tiers.weights, tiers.of_blocks[0, -1, :: TILE_PX // 8]) == pytest.approx(weights, rel=0.05)
    assert len(tiers.weights) == 4


def test_a_tier_that_another_covers_leaves_the_rest_their_own_steps(int8):
    _, heavy, plain, *_ = tiles_db(int8, [tile(1, 4), tile(1, 2), tile(2, 1)], 40)
    assert heavy > plain + 2


def test_a_frame_is_coded_once_though_its_key_areas_come_and_go(int8, monkeypatch):
    steps, code = [], AnalysedPair.code
    monkeypatch.setattr(AnalysedPair, "code", lambda *arguments: steps.append(arguments[2]) or code(*arguments))
    transmitter = Transmitter(ratio=20, backend=int8)
    for number, pair in enumerate(stereo_pairs(11, 480, 320)):
        transmitter.encode(pair.left, pair.right, boxes=([tile(index, 1) for index in range(number % 4)],) * 2)
        if number == 0:
            steps.clear()
    assert len(steps) <= 11
    assert max(steps) > 1.05 * min(steps)


def test_on_a_thin_budget_a_users_region_keeps_its_gain_beside_other_boxes(int8):
    region, others = replace(tile(1, 1.5), label="region"), Box(2 * TILE_PX, 0, 6 * TILE_PX, 4 * TILE_PX, "thing")
    view = stereo_pair(6 * TILE_PX, 4 * TILE_PX).left
    transmitter = Transmitter(ratio=200, coding="independent", backend=int8)
    bodies = [parse_packet(packet).body for packet in transmitter.encode(view, view, boxes=([region, others],) * 2)]
    gains = {round(body.step / body.key_step, 1) for body in bodies if isinstance(body, Patch)}
    assert gains == {2, round(4 * 1.5**0.5, 1)}
