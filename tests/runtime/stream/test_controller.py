import pytest
from semlink.runtime import Receiver, Transmitter
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.outbound import Allowance
from support import pushed, stereo_pair, stereo_pairs


@pytest.mark.parametrize(
    ("settings", "coding"),
    [
        ({}, "independent"),
        ({"bitrate": 4e5}, "independent"),
        ({"ratio": 60}, "predicted"),
        ({"bitrate": 1e5}, "predicted"),
    ],
)
def test_auto_predicts_unless_the_budget_is_rich(int8, settings, coding):
    transmitter, pair = Transmitter(backend=int8, **settings), stereo_pair()
    transmitter.encode(pair.left, pair.right)
    assert transmitter.report()["coding"] == coding


def test_the_coding_follows_the_path_down_and_up_again_with_no_gap(int8):
    transmitter, receiver, codings = Transmitter(bitrate=4e5, backend=int8), Receiver(backend=int8), []
    pairs = stereo_pairs(16)
    for rate_bps, pair in zip([4e5] * 3 + [1e5] * 4 + [4e5] * 25, pairs + pairs[::-1], strict=True):
        transmitter.budget.follow(Allowance(rate_bps))
        (frame,) = pushed(receiver, transmitter.encode(pair.left, pair.right))
        assert psnr_db(pair.right, frame.right) > 24
        codings.append(transmitter.report()["coding"][0])
    assert "".join(codings).startswith("iiipppppppp")
    assert codings[-1] == "i"


@pytest.mark.parametrize("mono", [False, True])
def test_a_late_receiver_has_a_clean_predicted_picture_within_two_seconds(int8, mono):
    transmitter, pairs = Transmitter(bitrate=2e5, coding="predicted", mono=mono, backend=int8), stereo_pairs(21)
    sent = [transmitter.encode(pair.left, pair.right) for pair in pairs]
    frames = pushed(Receiver(backend=int8), [packet for packets in sent[1:] for packet in packets])
    assert [frame.lost_fraction for frame in frames[-2:]] == [0, 0]
    assert (frames[-1].number, frames[-1].right is frames[-1].left) == (20, mono)
    assert all(psnr_db(pairs[frame.number].left, frame.left) > 24 for frame in frames)
