"""What every codec does: a pair to packet bodies that fit a budget, and those back to a pair."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, cast

from ...engines.chains import Runners
from ..values.frames import Image, ReceivedFrame, StereoBoxes
from ..wire.assembly import CodedFrame
from ..wire.packets import Body, Coding, Companion, PictureBody
from ..wire.parity import Protection
from .plans import Plan, Scene, Size

Decoded = TypeVar("Decoded")


@dataclass(frozen=True, eq=False)
class Shot:
    """A pair that is to be coded. From one camera alone, `right` is `left`."""

    left: Image
    right: Image
    find_boxes: Callable[..., Callable[[], StereoBoxes]]
    """Runs the detector if it is due, at most `runs_per_s`. What it returns does the rest, on any thread."""
    companions: Callable[[StereoBoxes], list[Companion]]
    """What travels with the picture, inside its budget: these boxes, calibration and sound. Call it once."""
    send_early: Callable[[Sequence[Body]], None] | None = None
    """Sends a frame's first bodies while the rest is coded. That frame can then be neither skipped nor coded again."""


@dataclass(frozen=True)
class Picture:
    """A frame's packet bodies, and the parity that they leave room for."""

    key: Sequence[Body]
    background: Sequence[Body]
    protection: Protection | None
    """None if they leave room for the plan's parity across frames."""
    size: Size
    """At which the views were coded."""
    has_begun: bool = False
    """Whether the first of `key` were sent early."""


@dataclass(frozen=True)
class Allowed:
    """The time for finishing one frame. Networks that cannot do a part of it do all, unless it is hurried."""

    key_s: float = math.inf
    """Key areas may take this long."""
    rest_s: float = math.inf
    """The rest of the picture gets what they leave of this."""
    is_hurried: bool = False
    """Whether later frames are waiting, so that it must run no network that it can do without."""


WHOLE, HURRIED = Allowed(), Allowed(0, 0, is_hurried=True)


class Encoder(Protocol):
    def scene(self, view: Image, largest: Size | None, fps: float) -> Scene:
        """What it would cost to code views like this one, at no more than the `largest` size."""

    def encode(self, shot: Shot, plan: Plan) -> Picture: ...


class Decoder(ABC, Generic[Decoded]):
    """It serves one stream at a time. Its two steps may each have a thread, and `finish` may lag behind.

    One that has a method `anticipate` is shown each live frame as it grows, on the thread that decodes.
    """

    flow_px: Any = None
    """Between the views of the frame that was finished last, as an array or where its backend left it."""
    rejected = 0
    """How many pieces of pictures it has dropped as damaged or forged."""
    wants_refresh = False
    """Whether its pictures lack something that only a refresh can bring."""

    def decode(self, frame: CodedFrame) -> Decoded | None:
        """Do any work that later frames depend on, with no network. None means that there is nothing to show.

        It is given every frame, in order.
        """
        return cast(Decoded, frame)

    @abstractmethod
    def finish(self, decoded: Decoded, allowed: Allowed = WHOLE) -> ReceivedFrame:
        """Make the pictures of a frame that is to be shown."""


class Codec(Protocol):
    coding: Coding
    picture_type: type[PictureBody]
    """The packet body that carries its pictures."""
    weights_id: int
    """Names the weights that a receiver needs for them."""

    def encoder(self, runners: Runners, views: int) -> Encoder: ...

    def decoder(self, runners: Runners) -> Decoder[Any]: ...
