"""What every codec does: a pair to packet bodies that fit a budget, and those back to a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ...engines.chains import Runners
from ..values.frames import Image, ReceivedFrame, StereoBoxes
from ..wire.assembly import CodedFrame
from ..wire.packets import Body, PictureBody
from ..wire.parity import Protection

Decoded = TypeVar("Decoded")


@dataclass(frozen=True, eq=False)
class Shot:
    """A pair that is to be coded. From one camera alone, `right` is `left`."""

    left: Image
    right: Image
    find_boxes: Callable[[], Callable[[], StereoBoxes]]
    """Runs the detector. What it returns does the rest of that work, on any thread."""
    companions: Callable[[StereoBoxes], list[Body]]
    """What travels with the picture, inside its budget: these boxes, calibration and sound. Call it once."""


@dataclass(frozen=True)
class FrameBudget:
    share_bytes: int
    """What a frame should take, with everything that is added to it."""
    packet_extra_bytes: int = 0
    """What the link adds to each packet."""
    loss: float | None = None
    """The share of packets to protect against, or None for no parity at all."""


@dataclass(frozen=True)
class Picture:
    """A frame's packet bodies, and the parity that they leave room for."""

    key: Sequence[Body]
    background: Sequence[Body]
    protection: Protection


class Encoder(Protocol):
    def encode(self, shot: Shot, budget: FrameBudget) -> Picture: ...


class Decoder(Protocol[Decoded]):
    """It serves one stream at a time. Its two steps may each have a thread, and `finish` may lag behind."""

    flow_px: Any
    """Between the views of the frame that was finished last, where its backend left it; or None."""

    def decode(self, frame: CodedFrame) -> Decoded:
        """Do the work that later frames depend on. It is given every frame, in order, and runs no network."""

    def finish(self, decoded: Decoded, *, hurried: bool = False) -> ReceivedFrame:
        """Make the pictures of a frame that is to be shown. A `hurried` one gets no more work than it must."""


class Codec(Protocol):
    picture_type: type[PictureBody]
    """The packet body that carries its pictures."""
    weights_id: int
    """Names the weights that a receiver needs for them."""

    def encoder(self, runners: Runners, views: int) -> Encoder: ...

    def decoder(self, runners: Runners) -> Decoder[Any]: ...
