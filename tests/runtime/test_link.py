"""A transmitter and a receiver, joined in memory."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from semlink.engines.backend import open_backend
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.packets import Patch, parse_packet
from support import pushed, skip_without, stereo_pair, stereo_pairs

NO_BOXES = ((), ())


def size_bytes(packets):
    return sum(map(len, packets))


@pytest.mark.parametrize("size", [(64, 64), (65, 71), (333, 97), (64, 1200), (1920, 1200)])
def test_any_size_comes_back(int8, size):
    pair = stereo_pair(*size)
    packets = Transmitter(ratio=12, backend=int8).encode(pair.left, pair.right, time_s=1.25)
    (frame,) = pushed(Receiver(backend=int8), packets)
    assert (frame.left.shape, frame.number, frame.time_s, frame.lost_fraction) == (pair.left.shape, 0, 1.25, 0)
    assert min(psnr_db(pair.left, frame.left), psnr_db(pair.right, frame.right)) > 29
    assert max(map(len, packets)) <= 1200


def test_every_ratio_fills_its_budget_and_more_bytes_look_better(int8):
    pairs, qualities_db = stereo_pairs(3, 480, 320), []
    for ratio in (200, 100, 50, 30, 10):
        transmitter = Transmitter(ratio=ratio, coding="independent", backend=int8)
        for pair in pairs:
            packets = transmitter.encode(pair.left, pair.right)
            assert 0.9 <= size_bytes(packets) / (2 * pair.left.size / ratio) <= 1
        qualities_db.append(psnr_db(pair.left, pushed(Receiver(backend=int8), packets)[0].left))
    assert (np.diff(qualities_db) > 1).all()


def test_the_budget_holds_through_cuts_to_noise_and_to_black(int8):
    pair = stereo_pair(320, 200)
    noise = np.random.default_rng(0).integers(0, 256, pair.left.shape, np.uint8)
    transmitter, receiver = Transmitter(bitrate=1e6, fps=20, coding="independent", backend=int8), Receiver(backend=int8)
    for view, lowest_fill in ((pair.left, 0.9), (noise, 0.9), (0 * noise, 0), (pair.left, 0.9)):
        packets = transmitter.encode(view, view)
        assert lowest_fill <= size_bytes(packets) / 6250 <= 1
        assert len(pushed(receiver, packets)) == 1


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (255, 0, 0), (10, 200, 90)])
def test_a_flat_colour_stays_that_colour(int8, colour):
    view = np.full((80, 120, 3), colour, np.uint8)
    (frame,) = pushed(Receiver(backend=int8), Transmitter(backend=int8).encode(view, view))
    assert np.abs(frame.left.astype(int) - view).max() <= 2


def test_a_budget_too_small_for_any_picture_skips_frames_and_says_so_once(int8, caplog):
    transmitter, receiver = Transmitter(ratio=1e6, backend=int8), Receiver(backend=int8)
    frames = [pushed(receiver, transmitter.encode(pair.left, pair.right)) for pair in stereo_pairs(3)]
    assert (list(map(len, frames)), transmitter.report()["skipped_frames"]) == ([0, 0, 0], 3)
    assert [record.message.count("skipped") for record in caplog.records] == [1]


def test_a_key_area_gets_the_bits_in_its_own_view(int8):
    pair, box, inside = stereo_pair(400, 240), Box(80, 40, 200, 160, "person"), np.s_[40:160, 80:200]
    plain, keyed = (
        pushed(Receiver(backend=int8), Transmitter(backend=int8).encode(pair.left, pair.right, boxes=boxes))[0]
        for boxes in (NO_BOXES, ([box], []))
    )
    assert keyed.boxes == ((box,), ())
    assert psnr_db(pair.left[inside], keyed.left[inside]) > psnr_db(pair.left[inside], plain.left[inside]) + 2.5
    assert psnr_db(pair.right[inside], keyed.right[inside]) < psnr_db(pair.right[inside], plain.right[inside])


@pytest.mark.parametrize(("ratio", "width", "gain"), [(10, 40, 2), (200, 40, 4), (200, 300, 2)])
def test_a_thin_budget_goes_more_to_key_areas_unless_they_fill_the_picture(int8, ratio, width, gain):
    pair, boxes = stereo_pair(400, 240), ([Box(0, 0, width, 240)],) * 2
    packets = Transmitter(ratio=ratio, coding="independent", backend=int8).encode(pair.left, pair.right, boxes=boxes)
    patch = next(body for packet in packets if isinstance(body := parse_packet(packet).body, Patch))
    assert patch.step / patch.key_step == pytest.approx(gain, abs=0.02)


def test_regions_are_cut_to_the_view_and_go_in_both(int8):
    pair = stereo_pair()
    transmitter = Transmitter(regions=[Box(-5, 10.5, 500, 50)], backend=int8)
    (frame,) = pushed(Receiver(backend=int8), transmitter.encode(pair.left, pair.right, boxes=NO_BOXES))
    assert frame.boxes == ((Box(0, 10, 160, 50),),) * 2


@pytest.mark.parametrize(("sender", "reader"), list(itertools.permutations(["int8", "fp32", "torch"], 2)))
def test_any_receiver_decodes_any_transmitter(sender, reader):
    if "torch" in (sender, reader):
        skip_without("torch")
    backends = {
        name: open_backend(name) if name == "torch" else open_backend(precision=name) for name in (sender, reader)
    }
    pair = stereo_pair(320, 200)
    packets = Transmitter(regions=[Box(20, 20, 150, 150)], backend=backends[sender]).encode(pair.left, pair.right)
    own, other = (pushed(Receiver(backend=backends[name]), packets)[0] for name in (sender, reader))
    assert own.boxes == other.boxes
    assert psnr_db(own.left, other.left) > 42
    # INT8's rounding scales with the quantiser's step, so it is held against what the quantiser loses.
    assert psnr_db(own.left, other.left) > psnr_db(pair.left, own.left) + 15
    assert psnr_db(pair.left, other.left) == pytest.approx(psnr_db(pair.left, own.left), abs=0.15)
    assert psnr_db(pair.left, other.left) == pytest.approx(psnr_db(pair.left, own.left), abs=0.3)


def test_a_receiver_that_joins_late_gets_the_same_pictures(int8):
    transmitter = Transmitter(backend=int8)
    sent = [transmitter.encode(pair.left, pair.right) for pair in stereo_pairs(3)]
    (late,) = pushed(Receiver(backend=int8), sent[2])
    np.testing.assert_array_equal(late.left, pushed(Receiver(backend=int8), itertools.chain(*sent))[2].left)


def test_a_lost_packet_costs_a_patch_of_one_frame(int8):
    pair, transmitter, receiver = stereo_pair(400, 240), Transmitter(backend=int8), Receiver(backend=int8)
    first, second = (transmitter.encode(pair.left, pair.right, boxes=NO_BOXES) for _ in range(2))
    broken, whole = pushed(receiver, first[:3] + first[4:] + second)
    assert 0 < broken.lost_fraction < 0.15
    assert (np.abs(broken.left.astype(int) - whole.left) > 12).mean() < 0.2
    np.testing.assert_array_equal(whole.left, pushed(Receiver(backend=int8), second)[0].left)
    assert receiver.report()["packets"] == {"lost": 1, "recovered": 0, "late": 0, "rejected": 0}


def test_the_size_may_change_within_a_stream(int8):
    transmitter, receiver = Transmitter(backend=int8), Receiver(backend=int8)
    for pair in (stereo_pair(160, 96), stereo_pair(99, 130), stereo_pair(160, 96)):
        assert pushed(receiver, transmitter.encode(pair.left, pair.right))[0].left.shape == pair.left.shape


def test_memory_layout_does_not_change_the_picture(int8):
    view = stereo_pair(700, 400).left
    flipped = view[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    frames = [pushed(Receiver(backend=int8), Transmitter(backend=int8).encode(v, v))[0] for v in (view, flipped)]
    np.testing.assert_array_equal(frames[0].left, frames[1].left)


VIEW = np.zeros((64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("settings", "call", "cause"),
    [
        ({"ratio": 1}, {}, "from 2 up"),
        ({"ratio": float("nan")}, {}, "from 2 up"),
        ({"ratio": 30, "bitrate": 1e6}, {}, "not both"),
        ({"bitrate": 0}, {}, "16000 up"),
        ({"bitrate": "fast"}, {}, "such as 2M"),
        ({"ratio": "30"}, {}, "a number"),
        ({"coding": "h264"}, {}, "Choose from auto"),
        ({"size": (9, 9)}, {}, "WIDTHxHEIGHT"),
        ({"fps": 0}, {}, "frame rate"),
        ({"regions": [Box(70, 0, 90, 9)]}, {}, "outside a view of 64x64"),
        ({}, {"left": VIEW.astype(float)}, "uint8 RGB"),
        ({}, {"left": VIEW[..., 0]}, "uint8 RGB"),
        ({}, {"right": None}, "right view"),
        ({}, {"right": np.zeros((64, 72, 3), np.uint8)}, "left is 64x64, right is 72x64"),
        ({}, {"left": VIEW[1:], "right": VIEW[1:]}, "supported sizes"),
        ({}, {"time_s": float("inf")}, "time_s"),
        ({}, {"boxes": [Box(0, 0, 9, 9)] * 2}, "two sequences"),
        ({}, {"boxes": ([(0, 0, 9, 9)], [])}, "two sequences"),
        ({}, {"boxes": ([Box(0, 0, 9, 9)] * 257, [])}, "limit is 256"),
    ],
)
def test_bad_arguments_name_their_cause(int8, settings, call, cause):
    with pytest.raises(SemlinkError, match=cause):
        Transmitter(backend=int8, **settings).encode(**{"left": VIEW, "right": VIEW, **call})


def test_any_class_name_travels_with_its_box(int8):
    pair, names = stereo_pair(), ["forklift", "vehicle", "=Gabelstapler <b>", "台車", *(f"{n:032}" for n in range(200))]
    boxes = tuple(Box(1, 2, 30, 40, name) for name in names), (Box(5, 5, 9, 9, "pallet"),)
    packets = Transmitter(ratio=3, backend=int8).encode(pair.left, pair.right, boxes=boxes)
    assert pushed(Receiver(backend=int8), packets)[0].boxes == boxes
    assert max(map(len, packets)) <= 1164


@pytest.mark.parametrize("label", ["", "a\nb", "x" * 33, 7])
def test_a_label_is_short_printable_text(label):
    with pytest.raises(SemlinkError, match="label"):
        Box(0, 0, 9, 9, label)


def test_a_frame_keeps_its_sources_number_stamp_and_names(int8):
    transmitter = Transmitter(bitrate="200k", camera="rear", mono=True, detector="none", backend=int8)
    receiver, stamps_ns, box = (
        Receiver(backend=int8),
        [1_767_225_600_123_456_789 + 10**8 * n for n in range(3)],
        Box(8, 8, 40, 40),
    )
    frames = [
        frame
        for number, time_ns, pair in zip((7, 9, 2**35), stamps_ns, stereo_pairs(3, 128, 96), strict=True)
        for packet in transmitter.encode(
            pair.left, pair.right, boxes=[box], number=number, time_ns=time_ns, frame_ids=("l", "r")
        )
        for frame in receiver.push(packet)
    ]
    assert [(frame.number, frame.link.sequence) for frame in frames] == [(7, 0), (9, 1), (2**35, 2)]
    assert [frame.time_ns for frame in frames] == stamps_ns
    assert {(frame.camera, frame.frame_ids, frame.boxes) for frame in frames} == {("rear", ("l", "r"), ((box,), ()))}


def test_a_stream_goes_on_past_its_last_sequence_number(int8):
    transmitter, receiver = Transmitter(bitrate="200k", coding="predicted", backend=int8), Receiver(backend=int8)
    transmitter._header = replace(transmitter._header, number=2**32 - 2)
    packets = [packet for pair in stereo_pairs(3, 128, 96) for packet in transmitter.encode(pair.left, pair.right)]
    frames = [frame for packet in packets for frame in receiver.push(packet)]
    assert [(frame.number, frame.lost_fraction) for frame in frames] == [(0, 0), (1, 0), (2, 0)]


def test_the_bitrate_can_be_set_between_frames(int8):
    transmitter, (pair,) = Transmitter(bitrate="1M", coding="independent", backend=int8), stereo_pairs(1, 256, 128)
    before = sum(map(len, transmitter.encode(pair.left, pair.right)))
    transmitter.bitrate = 400e3
    assert sum(map(len, transmitter.encode(pair.left, pair.right))) == pytest.approx(0.4 * before, rel=0.15)
    with pytest.raises(SemlinkError, match="bitrate"):
        transmitter.bitrate = 5
