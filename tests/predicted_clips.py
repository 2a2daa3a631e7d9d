"""Small moving pictures for the tests of predicted coding."""

import cv2
import numpy as np
import skimage.data
from semlink.runtime.codec.predicted.pictures import Planes, Scale

SCALE = Scale(320, 192, 1.0)


def planes(image):
    luma, red, blue = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    return Planes(luma, cv2.resize(np.dstack([blue, red]), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def clip(frames, views=2, zoom=0.02, name="coffee"):
    """The camera moves towards a photograph. The right view is another part of it, so views cannot be mistaken."""
    photograph, size = getattr(skimage.data, name)(), (SCALE.width, SCALE.height)
    moves = [cv2.getRotationMatrix2D((200, 150), 30 * zoom * time, 1 + zoom * time) for time in range(frames)]
    shifts = [[[0, 0, 20 + 70 * view], [0, 0, 50]] for view in range(views)]
    return [[planes(cv2.warpAffine(photograph, move - shift, size)) for shift in shifts] for move in moves]


def luma_db(original, decoded, area=np.s_[:]):
    return cv2.PSNR(original.luma[area], decoded.planes.luma[area])
