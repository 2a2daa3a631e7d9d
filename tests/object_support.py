"""Scenes whose objects are known, and a finder that reports them."""

import cv2
import numpy as np
from semlink.runtime import Calibration, Object3D

CAR = Object3D("Car", 0.9, (40, 30, 100, 70), (30, 30, 90, 70), (0.5, 0.3, 12.0), (1.5, 1.6, 4.0), -1.2)


def rig(width=160, height=96, focal_px=200.0, baseline_m=0.5, right_shift_px=0.0):
    left = np.array([[focal_px, 0, width / 2, 0], [0, focal_px, height / 2, 0], [0, 0, 1, 0]])
    right = left.copy()
    right[0, 2:] += right_shift_px, -focal_px * baseline_m
    return Calibration(left, right)


def one_car(left, right, calibration):
    return [CAR if calibration else Object3D(CAR.kind, CAR.score, CAR.left_box)]


def rendered(objects, calibration, width, height):
    """Both views of textured boxes before a distant wall, by casting each pixel's ray. Later objects stand in front."""
    generator = np.random.default_rng(0)
    wall, paint = (cv2.GaussianBlur(generator.uniform(-200, 456, (512, 1024)), (0, 0), 1.5) for _ in range(2))
    pixels = np.dstack([*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))])
    views = []
    for projection in (calibration.left, calibration.right):
        inverse = np.linalg.inv(projection[:, :3])
        origin, rays = -inverse @ projection[:, 3], pixels @ inverse.T
        view = _looked_up(wall, (origin + 150 * rays)[..., :2] * projection[0, 0] / 150)
        for found in objects:
            corners = found.corners_m()
            axes = corners[[1, 3, 4]] - corners[0]
            start, rates = (origin - corners[0]) @ np.linalg.inv(axes), rays @ np.linalg.inv(axes) + 1e-12
            crossings = np.sort([-start / rates, (1 - start) / rates], axis=0)
            entry, leaving = crossings[0].max(2), crossings[1].min(2)
            points = origin + entry[..., None] * rays
            place = np.dstack([points[..., 0] + 0.3 * points[..., 2], points[..., 1]])
            view = np.where(entry < leaving, _looked_up(paint, place * projection[0, 0] / found.centre_m[2]), view)
        views.append(np.dstack([view.clip(0, 255).astype(np.uint8)] * 3))
    return views


def _looked_up(texture, places):
    return cv2.remap(texture, places.astype(np.float32), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
