"""The stereo link and its sound. The names in `__all__` are its public API; docs/python.md describes them."""

from ..common.errors import SemlinkError
from .foley import Foley
from .inputs.sources import open_source
from .objects import Object3D
from .objects.user_finders import open_finder
from .pipeline.receive import receive
from .pipeline.transmit import transmit
from .receiver import Receiver
from .sound.generation.joining import Sound
from .sound.settings import SoundSettings
from .stereo_finder import StereoFinder
from .transmitter import Transmitter
from .values.calibration import Calibration
from .values.frames import Box, ReceivedFrame, StereoPair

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
