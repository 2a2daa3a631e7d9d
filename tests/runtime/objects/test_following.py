import json
from dataclasses import replace

import numpy as np
import pytest
from object_support import CAR, rig
from semlink.runtime import Object3D, Receiver, SemlinkError, Transmitter
from semlink.runtime.objects.following import Follower
from semlink.runtime.objects.results import json_line
from support import pushed, stereo_pair

VIEW = stereo_pair().left


def moved(across_px, ahead_m=0.0, **changes):
    box, centre = np.add(CAR.left_box, (across_px, 0) * 2), np.add(CAR.centre_m, (0, 0, ahead_m))
    return replace(CAR, left_box=box, centre_m=centre, **changes)


def test_two_cars_keep_their_ids_as_they_cross_and_one_is_hidden():
    follow, ids = Follower(), set()
    for number in range(16):
        cars = {"rightwards": moved(12 * number), "leftwards": moved(180 - 12 * number, 5)}
        if number in (7, 8):
            del cars["leftwards"]
        names = sorted(cars, reverse=number % 2)
        found = follow([cars[name] for name in names], VIEW, number / 10)
        ids |= {(name, each.id) for name, each in zip(names, found, strict=True)}
    assert ids == {("leftwards", 1), ("rightwards", 2)}


def test_a_faint_double_does_not_take_the_id():
    follow = Follower()
    follow([CAR], VIEW, 0)
    assert [each.id for each in follow([moved(0, score=0.2), moved(8)], VIEW, 0.1)] == [2, 1]


def test_velocity_follows_the_clock_through_lost_frames_and_a_bad_depth():
    follow, velocities = Follower(), []
    for time_s in (0, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7, 0.9):
        velocities += [follow([moved(0, -8 * time_s + 3 * (time_s == 0.6))], VIEW, time_s)[0].velocity_m_s]
    assert velocities[0] is None
    np.testing.assert_allclose(velocities[1:], [(0, 0, -8)] * 7, atol=1e-6)


@pytest.mark.parametrize(("view", "time_s"), [(255 - VIEW, 0.1), (VIEW, 3.0), (VIEW, 0.0)], ids=["cut", "gap", "again"])
def test_a_new_scene_has_new_ids(view, time_s):
    follow = Follower()
    follow([CAR], VIEW, 0)
    (found,) = follow([CAR], view, time_s)
    assert (found.id, found.velocity_m_s) == (2, None)


def test_a_flat_object_has_an_id_alone_and_a_finders_own_ids_stay():
    follow, flat = Follower(), Object3D("Cone", 0.9, CAR.left_box)
    assert [(each.id, each.velocity_m_s) for n in range(2) for each in follow([flat], VIEW, n / 10)] == [(1, None)] * 2
    assert follow([replace(flat, id=np.int64(70))], VIEW, 0.2)[0].id == 70
    with pytest.raises(SemlinkError, match="id must be a whole number"):
        replace(flat, id="seven")


def test_a_receivers_json_lines_have_both(int8):
    places = iter([0, -0.5])
    receiver = Receiver(objects=lambda *_: [moved(0, next(places))], backend=int8)
    transmitter, pair = Transmitter(backend=int8), stereo_pair()
    packets = [packet for _ in range(2) for packet in transmitter.encode(pair.left, pair.right, calibration=rig())]
    objects = [json.loads(json_line(frame))["objects"][0] for frame in pushed(receiver, packets)]
    assert [(each["id"], each["velocity_m_s"]) for each in objects] == [(1, None), (1, [0, 0, -5])]
