"""The stereo link and its sound. The names in `__all__` are its public API; docs/python.md describes them."""

from ..engines.errors import SemlinkError
from .foley import Foley
from .frames import Box, ReceivedFrame, StereoPair
from .geometry import Calibration
from .media.sources import open_source
from .objects import Object3D
from .objects.finder import StereoFinder
from .objects.own import open_finder
from .receiver import Receiver
from .receiving import receive
from .sound.joining import Sound
from .sound.settings import SoundSettings
from .transmitter import Transmitter
from .transmitting import transmit

__all__ = [
    "Box",
    "Calibration",
    "Foley",
    "Object3D",
    "ReceivedFrame",
    "Receiver",
    "SemlinkError",
    "Sound",
    "SoundSettings",
    "StereoFinder",
    "StereoPair",
    "Transmitter",
    "open_finder",
    "open_source",
    "receive",
    "transmit",
]
