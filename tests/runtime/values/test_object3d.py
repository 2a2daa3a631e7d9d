import math
from dataclasses import replace

import numpy as np
import pytest
from object_support import CAR, rig
from semlink.runtime import Object3D, SemlinkError
from semlink.runtime.inputs.datasets.labels import parse_labels
from semlink.runtime.objects import kitti_text
from semlink.runtime.objects.drawing import drawn
from semlink.runtime.values.object3d import projected


def test_a_result_line_holds_the_floor_and_the_angle_at_which_it_is_seen():
    (solid, flat) = parse_labels(kitti_text([CAR, Object3D("Cyclist", 0.5, (1, 2, 3, 4))]), "results")
    assert (solid.position_m, solid.size_m, solid.yaw_rad, solid.score) == ((0.5, 1.05, 12), CAR.size_m, -1.2, 0.9)
    assert solid.alpha_rad == pytest.approx(-1.2 - math.atan2(0.5, 12), abs=1e-3)
    assert (flat.is_3d, flat.corners) == (False, (1, 2, 3, 4))


def test_a_car_that_faces_away_has_its_front_left_corner_far_and_to_the_left():
    corners = replace(CAR, heading_rad=-math.pi / 2).corners_m()
    assert corners[[0, 6]] == pytest.approx(np.array([[-0.3, 1.05, 14], [1.3, -0.45, 10]]))


def test_a_detectors_arrays_become_plain_numbers():
    assert Object3D("Car", np.float32(0.5), np.arange(4)) == Object3D("Car", 0.5, (0.0, 1.0, 2.0, 3.0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "Car 0 0\nVan"}, "one word"),
        ({"score": math.nan}, "score must be a finite number"),
        ({"left_box": (9, 0, 1, 5)}, "x0 < x1"),
        ({"centre_m": (1, 2)}, "3 finite numbers"),
        ({"size_m": None}, "together"),
        ({"size_m": (1, 0, 1)}, "above 0"),
    ],
)
def test_an_impossible_object_is_refused(change, message):
    with pytest.raises(SemlinkError, match=message):
        replace(CAR, **change)


@pytest.mark.parametrize("right", [False, True])
def test_each_view_gets_the_corners_that_it_sees(right):
    view, calibration = np.zeros((96, 160, 3), np.uint8), rig()
    picture = drawn(view, [CAR], calibration, right=right)
    x, y = np.rint(projected(CAR.corners_m(), calibration.right if right else calibration.left)).astype(int).T
    assert picture[y, x].any(1).all()
    assert not view.any()


def test_a_car_alongside_is_not_mirrored_to_the_other_side():
    alongside = replace(CAR, centre_m=(1.2, 0.3, 1.0), heading_rad=math.pi / 2)
    picture = drawn(np.zeros((96, 160, 3), np.uint8), [alongside], rig(baseline_m=0), right=True)
    assert picture[:, 80:].any()
    assert not picture[:, :80].any()
