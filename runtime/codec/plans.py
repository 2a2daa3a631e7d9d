"""What an encoder tells the planner of a scene, and what it is told to do with each frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
"""Width and height."""
QPS = np.arange(8, 52)
"""H.264's quantisers, from the finest that is worth its bytes. The step doubles every six."""
Curve = NDArray[np.float64]
"""A value at each of `QPS`."""
KEY_QPS = 8
"""How much finer a key area of weight 1 is coded than the rest, where the rest can afford that."""
MARGIN = 0.06
"""The one margin: a predicted frame's size cannot be foretold exactly, so this share of the bytes is left free."""


@dataclass(frozen=True, eq=False)
class Option:
    """One way to code a scene, and what it is expected to cost. Bytes are a frame's, with its packets' headers."""

    size: Size
    refresh_bytes: Curve
    change_bytes: Curve
    """What a predicted frame takes to keep up with the scene."""
    errors: Curve
    """The mean squared error of shrinking and quantising together, in grey levels."""
    shrinking_error: float
    """The part of that which no quantiser can mend."""
    setting: object = None
    """The encoder's own."""


@dataclass(frozen=True)
class Scene:
    least_bytes: int
    """Of any frame. A predicted one is of use only if it holds as much again."""
    options: Sequence[Option] = ()
    """From the largest size down. An encoder whose every frame stands alone has none, and chooses its own size."""
    present: Option | None = None
    """The one of them that the next frame can be predicted in."""
    held_qp: float = float(QPS[-1])
    """The mean quantiser of the picture that the receiver holds."""
    key_share: float = 0.0
    """Of the bytes, were key areas coded like the rest."""
    weight: float = 1.0
    """How much more its errors count for lasting key areas that weigh over 1."""


@dataclass(frozen=True)
class Plan:
    share_bytes: int
    """What this frame should take, with everything that is added to it."""
    usual_bytes: int
    """What it would be, had no frame before taken more than its share."""
    most_bytes: float = math.inf
    """Past this, the frame cannot be sent."""
    room_bytes: float = math.inf
    """Past this, it is sent late."""
    packet_extra_bytes: int = 0
    """What the link and a long header add to each packet."""
    loss: float | None = None
    """The share of packets to protect against, or None for no parity at all."""
    parity_share: float = 0.0
    """The share of the bytes that does so, as parity across frames."""
    has_feedback: bool = False
    """Whether a receiver can ask for a refresh."""
    largest: Size | None = None
    """Of a coded view."""
    option: Option | None = None
    refresh: bool = False
    """Whether the frame must need no earlier one."""
    is_saving: bool = False
    """Whether it is kept small for a refresh that is wanted as soon as there is room."""
    finest_qp: int = int(QPS[0])
    key_qps: int = KEY_QPS
    error: float | None = None
    """The mean squared error that the stream is heading for."""
    gain_db: float = 3.0
    """What twice the bytes would add to that."""
    least_bps: float = 0.0
    """With less, frames are skipped."""
