import numpy as np
import pytest
from semlink.runtime import Transmitter
from semlink.runtime.codec.choice import IndependentCodec
from semlink.runtime.codec.concealment.conceal import conceal_quickly
from semlink.runtime.codec.protocol import HURRIED
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.assembly import CodedFrame
from semlink.runtime.wire.packets import parse_packet
from support import stereo_pair, stereo_pairs


def coded(packets):
    parsed = list(map(parse_packet, packets))
    return CodedFrame(parsed[0].header, len(parsed), {each.index: each.body for each in parsed})


@pytest.mark.parametrize("mono", [False, True])
def test_a_hurried_frame_needs_only_synthesis_and_is_still_concealed(int8, mono):
    pairs, runners = stereo_pairs(2, 325, 190), int8.runners("receiver")
    transmitter = Transmitter(ratio=8, expected_loss=0, mono=mono, backend=int8)
    first, second = (transmitter.encode(pair.left, pair.right) for pair in pairs)
    codec = IndependentCodec(int8.bundle)
    decoder, before_s = codec.decoder(runners), {n: r.busy_s for n, r in runners.items()}
    assert psnr_db(pairs[0].left, decoder.finish(coded(first), HURRIED).left) > 33
    holed = coded([packet for index, packet in enumerate(second) if index % 5])
    damaged, alone = (each.finish(holed, HURRIED) for each in (decoder, codec.decoder(runners)))
    assert damaged.lost_fraction == pytest.approx(0.2, abs=0.07)
    assert psnr_db(pairs[1].left, damaged.left) > psnr_db(pairs[1].left, alone.left) + 1
    assert psnr_db(pairs[1].left, alone.left) > 20
    assert [name for name, runner in runners.items() if runner.busy_s > before_s[name]] == ["synthesis"]


def test_quick_concealment_follows_motion_and_ignores_another_scene():
    view = stereo_pair(320, 192).left
    arrived = (np.random.default_rng(0).random((8, 14)) > 0.15).repeat(3, 0).repeat(3, 1)[:, :40]
    kept = arrived.repeat(8, 0).repeat(8, 1)

    def quality_db(before):
        conceal_quickly(holed := view * kept[..., None], arrived, before)
        assert np.array_equal(holed[kept], view[kept])
        return psnr_db(view, holed)

    assert quality_db(np.roll(view, 8, 1)) > quality_db(None) + 2
    assert quality_db(view[::-1].copy()) > quality_db(None) - 0.5


@pytest.mark.parametrize("size", [(64, 64), (72, 1000), (1000, 64)])
@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_quick_concealment_keeps_a_flat_colour_at_any_size(size, share):
    view = np.full((*size, 3), (10, 200, 90), np.uint8)
    arrived = np.random.default_rng(0).random((size[0] // 8, size[1] // 8)) < share
    conceal_quickly(holed := view * arrived.repeat(8, 0).repeat(8, 1)[..., None], arrived, view)
    assert np.abs(holed.astype(int) - view).max() <= 2
