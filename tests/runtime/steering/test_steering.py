"""A receiver steers a rig across a simulated link."""

import functools
import json
import random
import re
import zlib

import numpy as np
import pytest
from fuzzing import mutated
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Box, Object3D, ReceivedFrame, Rig, SemlinkError, StereoPair, Transmitter
from semlink.runtime.steering.hints import HINTS, Hints, hint_bytes
from semlink.runtime.steering.settings import SETTINGS, STATE, STILL, packed, parse_changes
from semlink.runtime.steering.shares import Need, Shares
from semlink.runtime.steering.stills import still_bytes
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.packets import Slices
from steered_link import SteeredLink, bytes_of
from support import stereo_pair

KEY = bytes(range(32))


@functools.cache
def busy_pair(number):
    """It sways, and has fresh grain, so that each frame can use all the bytes that it gets."""
    view = stereo_pair(256, 160, abs(number - 5)).left
    view = np.clip(view + np.random.default_rng(number).normal(0, 4, (160, 256, 1)), 0, 255).astype(np.uint8)
    return StereoPair(view, view)


@pytest.fixture
def new_rig(int8):
    def make(names=("front", "rear"), **options):
        rig = Rig(bitrate="400k", coding="predicted", backend=int8)
        for name in names:
            rig.add(name, mono=True, **{"detector": "none"} | options)
        return rig

    return make


@pytest.fixture
def link(new_rig):
    link = SteeredLink(new_rig(), lambda camera, number: busy_pair(number % 10), key=KEY, delay_s=0.02)
    link.until(lambda: link.remote.state()["connected"])
    link.play(0.3)
    return link


def confirmed(link, settings):
    link.until((future := link.remote.change(settings)).done)
    return future.result()


def test_a_weight_moves_bits_and_a_pause_gives_them_all_away(link):
    assert confirmed(link, {"cameras": {"rear": {"weight": 4}}})["cameras"]["rear"]["weight"] == 4
    link.play(1)
    frames = link.play(1)
    assert bytes_of(frames, "rear") > 2 * bytes_of(frames, "front") > 0
    confirmed(link, {"cameras": {"rear": {"paused": True}}})
    link.play(1)
    alone = link.play(1)
    assert bytes_of(alone, "rear") == 0
    assert bytes_of(alone, "front") > 2.5 * bytes_of(frames, "front")
    confirmed(link, {"cameras": {"rear": {"paused": None}}})
    resumed = next(frame.header for frame in link.play(0.3) if frame.header.camera == "rear")
    assert resumed.skipped >= 20


def test_the_bitrate_goes_down_and_never_past_the_transmitters_own(link):
    state = confirmed(link, {"bitrate": "150k"})
    assert (state["bitrate"], state["bitrate_limit"]) == (150e3, 400e3)
    link.play(1.2)
    start_s = link.now_s
    link.play(1)
    assert 90e3 < 8 * sum(size for time_s, size in link.sent if time_s >= start_s) <= 150e3
    with pytest.raises(SemlinkError, match="limit is 400000"):
        link.remote.change({"bitrate": "1M"})
    link.remote.messages.send(SETTINGS, packed([1, {"bitrate": 1e6}]))
    link.play(0.2)
    assert link.rig.ceiling_bps == 150e3


def test_regions_and_size_reach_the_pictures(link):
    confirmed(link, {"cameras": {"rear": {"regions": [[8, 8, 72, 72]], "size": "128x80"}}})
    *_, frame = (frame for frame in link.play(0.3) if frame.header.camera == "rear")
    assert (frame.boxes[0], frame.all_of(Slices)[0].halves) == ((Box(8, 8, 72, 72),), 4)


def test_classes_are_chosen_among_the_detectors_own(new_rig):
    link = SteeredLink(new_rig(["front"], detector=None), lambda camera, number: busy_pair(0))
    early, wrong = (link.remote.change({"cameras": {"front": {"classes": each}}}) for each in ("person:4", "yeti"))
    link.until(early.done)
    link.play(0.2)
    assert early.result()["cameras"]["front"]["classes"] == {"person": 4}
    assert link.rig.report()["cameras"]["front"]["detector"]["classes"] == {"person": 4}
    assert "no class 'yeti'" in str(wrong.exception())
    assert confirmed(link, {"cameras": {"front": {"classes": {}}}})["cameras"]["front"]["classes"] == {}


def test_settings_take_effect_soon_under_loss(new_rig):
    link = SteeredLink(new_rig(["front"]), lambda camera, number: busy_pair(0), key=KEY, delay_s=0.02, loss=0.1)
    link.until(lambda: link.remote.state()["connected"])
    for weight in np.linspace(2, 9, 40).tolist():
        link.remote.change({"cameras": {"front": {"weight": weight}}})
        assert link.until(lambda weight=weight: link.rig.state()["cameras"]["front"]["weight"] == weight) < 0.3


def test_changes_outlive_the_transmitter_but_not_the_receiver(link, new_rig):
    confirmed(link, {"bitrate": "300k", "cameras": {"rear": {"weight": 4}, "front": {"paused": True}}})
    link.start_rig(new_rig(["rear", "side"]))
    link.until(lambda: link.rig.state()["cameras"]["rear"]["weight"] == 4)
    assert link.rig.ceiling_bps == 300e3
    link.start_remote()
    link.play(0.5)
    assert (link.rig.ceiling_bps, link.remote.state()["cameras"]["rear"]["weight"]) == (400e3, 1)


def test_a_transmitter_may_refuse_all_steering(link):
    link.rig.steerable, before = False, link.rig.state()["cameras"]
    refused = link.remote.change({"cameras": {"rear": {"paused": True}}})
    link.remote.messages.send(STILL, b"rear")
    link.until(refused.done)
    assert "refuses all steering" in str(refused.exception())
    with pytest.raises(SemlinkError, match="refuses all steering"):
        link.remote.still("rear")
    link.play(0.3)
    assert (link.rig.state()["cameras"], link.rig.messages.unconfirmed) == (before, 0)


def test_a_still_is_sharp_and_is_paid_for_inside_the_bitrate(link):
    confirmed(link, {"cameras": {"rear": {"size": "64x64", "paused": True}}})
    start_s = link.now_s
    took_s = link.until((asked := link.remote.still("rear")).done)
    link.play(0.3)
    still = asked.result()
    assert psnr_db(busy_pair(still.number % 10).left, still.picture) > 35
    assert (still.camera, link.remote.stills) == ("rear", {"rear": still})
    assert sum(0 <= each.captured_s - start_s < took_s for each in link.deliveries) >= 10 * took_s - 2
    times_s, sizes = np.transpose(link.sent)
    assert max(8 * sizes[(times_s >= start_s) & (times_s < start_s + 1)].sum() for start_s in times_s) <= 400e3


def test_a_camera_that_fails_leaves_its_bits_to_the_other_and_comes_back(link):
    before, working = link.play(1), link.pair_of
    link.pair_of = lambda camera, number: None if camera == "rear" else working(camera, number)
    during = link.play(1.5) + (late := link.play(1))
    assert bytes_of(late, "front") > 1.6 * bytes_of(before, "front")
    link.pair_of = working
    after = link.play(1)
    assert sum(frame.header.camera == "rear" for frame in after) >= 9
    numbers = [frame.header.source_number for frame in during + after if frame.header.camera == "front"]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_replayed_forged_and_malformed_settings_change_nothing(link):
    confirmed(link, {"cameras": {"rear": {"weight": 4}}})
    recorded = list(link.returned)
    confirmed(link, {"cameras": {"rear": {"weight": 2}}})
    before = link.rig.state()
    for datagram in recorded:
        link.back.push(datagram, link.now_s)
        link.back.push(datagram[:-1] + bytes([datagram[-1] ^ 1]), link.now_s)
    wrong = [
        {"cameras": {"rear": {"weight": 8, "source": "/dev/video9"}}},
        {"cameras": {"rear": {"weight": 8}, "x": {"weight": 1}}},
    ]
    for data in (b"", b"\xff" * 99, zlib.compress(b"[" * 10**6), packed(None), *(packed([1, each]) for each in wrong)):
        link.remote.messages.send(SETTINGS, data)
        link.rig.messages.send(STATE, data)
    link.play(0.5)
    assert link.rig.state() == before
    assert link.remote.state() == {"connected": True, "pending": False, **before}


def test_fuzzed_steering_stops_neither_end_and_keeps_every_limit(link):
    draw, view = random.Random(0), busy_pair(0).left
    own = {"weight": 4, "regions": [[8, 8, 72, 72, 2]], "size": [128, 80], "paused": False}
    texts = {SETTINGS: [1, {"bitrate": 3e5, "cameras": {"rear": own}}], STATE: link.rig.state()}
    for _ in range(60):
        seen = ReceivedFrame(view, view, 0, link.now_s - 0.2, ((), ()), 0, objects=[Object3D("box", 1, (9, 9, 50, 50))])
        for name, value in texts.items():
            text = json.dumps(value)
            start, end = draw.choice([found.span() for found in re.finditer(r'"\w+"|[\d.]+|false', text)])
            odd = draw.choice(["null", "-1", "1e999", "NaN", "[]", "{}", '"x"', "true", "9" * 400, "1e-9", "300"])
            data = zlib.compress((text[:start] + odd + text[end:]).encode())
            (link.remote if name == SETTINGS else link.rig).messages.send(
                name, draw.choice([data, mutated(data, draw)])
            )
        link.remote.messages.send(
            HINTS + "rear", mutated(hint_bytes(seen) + bytes(4), draw)[:-4][:1000], reliable=False
        )
        link.rig.messages.send(STILL, mutated(still_bytes("rear", 0, 0, view[:64, :64])[:700], draw))
        link.play(0.1)
        state = link.rig.state()
        assert 32e3 <= state["bitrate"] <= 400e3
        assert 1 / 16 <= state["cameras"]["rear"]["weight"] <= 16
    assert min(link.rig.malformed, link.remote.malformed) > 20
    assert link.remote.stills == {}
    assert "front" in {frame.header.camera for frame in link.play(1)}


def test_a_lone_camera_under_a_ratio_is_steered_too(int8):
    rig = Rig.of(Transmitter(ratio=20, coding="predicted", mono=True, detector="none", backend=int8))
    link = SteeredLink(rig, lambda camera, number: busy_pair(number % 10))
    free = bytes_of(link.play(1), "")
    assert confirmed(link, {"bitrate": "100k", "regions": ["8,8,72,72"]})["cameras"][""]["regions"] == [[8, 8, 72, 72]]
    link.play(1)
    assert bytes_of(link.play(1), "") < 100e3 / 8 < free / 2


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "1M", "64x64", "1,2,30,40", "\ud800"]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["a", "weight", "regions"]), inner),
    max_leaves=8,
)


@given(key=st.sampled_from(["bitrate", "cameras", "weight", "regions", "classes", "size", "paused"]), value=JSON)
def test_any_json_is_a_setting_or_is_refused(key, value):
    try:
        changes = parse_changes({key: value})
    except SemlinkError:
        return
    assert all(1 / 16 <= each <= 16 for (_, name), each in changes.items() if name == "weight" and each is not None)


def test_shares_follow_need_add_up_to_one_and_starve_nobody():
    shares, needs = Shares(), {"hard": Need(300), "easy": Need(100), "still": Need(0), "quick": Need(0, 150e3)}
    for tick in range(50):
        for name, need in needs.items():
            shares.note_frame(name, tick / 10, 0.1, need)
    expected = {"hard": 0.5625, "easy": 0.1875, "still": 0.1, "quick": 0.15}
    assert shares.at(5, dict.fromkeys(needs, 1) | {"still": 2}, 1e6) == pytest.approx(expected)


def test_a_receivers_boxes_are_moved_to_the_present_and_then_forgotten():
    hints, view = Hints(), np.zeros((100, 400, 3), np.uint8)
    for number in range(3):
        found = [
            Object3D("Car", 0.9, (10 + 20 * number, 10, 60 + 20 * number, 50)),
            Object3D("Car", 0.1, (300, 0, 350, 50)),
        ]
        hints.push(hint_bytes(ReceivedFrame(view, view, number, number / 10, ((), ()), 0, objects=found)))
    ((box,), right) = hints.at(0.5)
    assert (box.label, right) == ("Car", [])
    assert 100 < box.x0 <= 110
    assert 160 <= box.x1 < 170
    assert hints.at(2.3) == ([], [])
