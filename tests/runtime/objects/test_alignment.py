"""Depth from both views, on scenes whose truth is known. The description stands in for the networks."""

from dataclasses import replace

import numpy as np
import pytest
from object_support import CAR, rendered, rig
from semlink.runtime.objects.description import Descriptions
from semlink.runtime.objects.finder import placed
from semlink.runtime.values.object3d import projected

SIZE = 320, 128


def outline(found, projection):
    corners_px = projected(found.corners_m(), projection)
    return np.r_[corners_px.min(0), corners_px.max(0)]


def described(cars, calibration, misjudged):
    """Right in everything, but for an apparent size that puts each car `misjudged` times as far."""
    centres_m, sizes_m = np.array([car.centre_m for car in cars]), np.array([car.size_m for car in cars])
    return Descriptions(
        np.full(len(cars), 0.9),
        np.zeros(len(cars), int),
        np.array([outline(car, calibration.left) for car in cars]),
        projected(centres_m, calibration.left),
        calibration.focal_px * sizes_m[:, 0] / centres_m[:, 2] / misjudged,
        sizes_m,
        np.array([car.heading_rad for car in cars]) - np.arctan2(centres_m[:, 0], centres_m[:, 2]),
    )


@pytest.mark.parametrize("misjudged", [0.85, 1.15])
@pytest.mark.parametrize(("baseline_m", "right_shift_px"), [(0.5, 0), (0.3, 6)])
def test_the_right_view_corrects_a_misjudged_depth(misjudged, baseline_m, right_shift_px):
    calibration = rig(*SIZE, 500, baseline_m, right_shift_px)
    car = replace(CAR, centre_m=(1.5, 0.5, 20))
    (found,) = placed(described([car], calibration, misjudged), *rendered([car], calibration, *SIZE), calibration)
    assert found.centre_m == pytest.approx(car.centre_m, rel=0.025)
    assert found.heading_rad == pytest.approx(car.heading_rad, abs=0.01)
    assert found.right_box == pytest.approx(outline(car, calibration.right), abs=1)


def test_a_car_that_is_half_hidden_keeps_its_own_depth():
    calibration = rig(*SIZE, 500)
    cars = [replace(CAR, centre_m=(0.9, 0.5, 24)), replace(CAR, centre_m=(-0.6, 0.7, 19))]
    found = placed(described(cars, calibration, 0.9), *rendered(cars, calibration, *SIZE), calibration)
    assert [each.centre_m[2] for each in found] == pytest.approx([24, 19], rel=0.025)


def test_views_without_texture_leave_the_depth_that_size_suggests():
    calibration, grey = rig(*SIZE, 500), np.full((*SIZE[::-1], 3), 128, np.uint8)
    (found,) = placed(described([CAR], calibration, 1), grey, grey.copy(), calibration)
    assert found.centre_m == pytest.approx(CAR.centre_m, rel=1e-3)
