import numpy as np
import pytest
from semlink.bench.clips import load_clip
from semlink.runtime.radio import Channel, RadioReceiver, RadioTransmitter
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.values.frames import box_mask
from support import KITTI, needs_data, semlink_here, skip_without


def test_a_digital_peer_falls_off_its_cliff_and_the_symbols_do_not(source, tmp_path):
    skip_without("sionna")
    options = ("--snr", 12, "--snr", 16, "--peer", "jpeg", "--blocks", 2, "--frames", 1, "--ratio", 10)
    result = semlink_here("eval", "channel", source, *options, "--model", "awgn", "--out", tmp_path)
    ours, jpeg = result["rows"][:2], result["rows"][2:4]
    assert [row["delivered"] for row in ours + jpeg] == [1, 1, 0, 1]
    assert jpeg[0]["psnr_db"] + 10 < ours[0]["psnr_db"] < ours[1]["psnr_db"]
    assert jpeg[1]["symbols"] == pytest.approx(ours[1]["symbols"], rel=0.05)
    assert 0 < result["steepest_db_per_db"]["awgn"] < 1
    assert (tmp_path / "channel.png").read_bytes()[1:4] == b"PNG"


@needs_data
def test_vehicles_reach_their_targets_in_the_symbols_of_a_30x_stream(int8):
    clip, transmitter, receiver = (
        load_clip([KITTI / "clip"], 7),
        RadioTransmitter(backend=int8),
        RadioReceiver(backend=int8),
    )
    scores = []
    for pair, vehicles in zip(clip.pairs[::6], clip.vehicles[::6], strict=True):
        symbols, mask = transmitter.encode(pair.left, pair.right), box_mask(vehicles, 375, 1242)
        assert len(symbols) <= 186_300
        frames = [frame for snr_db in (6, 18) for frame in receiver.push(*Channel(snr_db)(symbols))]
        scores.append([psnr_db(pair.left[mask], frame.left[mask]) for frame in frames])
    assert (np.mean(scores, 0) >= (24, 29)).all()
