"""The stereo link and its sound. The names in `__all__` are its public API; docs/python.md describes them."""

from ..common.errors import SemlinkError
from .detection.detector import open_detector
from .foley import Foley
from .inputs.sources import open_source
from .objects import Object3D
from .objects.user_finders import open_finder
from .pipeline.ends import Listener, Sender
from .pipeline.rig_file import open_rig
from .pipeline.ros_topics import ros_topics
from .pipeline.session import receive
from .pipeline.transmit import transmit
from .receiver import Receiver, StereoFinder
from .rig import Rig
from .sound.generation.joining import Sound
from .sound.settings import SoundSettings
from .steering.stills import Still
from .transmitter import Transmitter
from .values.calibration import Calibration
from .values.frames import Box, ReceivedFrame, StereoPair
from .wire.messages import Message

__all__ = [
    "Box",
    "Calibration",
    "Foley",
    "Listener",
    "Message",
    "Object3D",
    "ReceivedFrame",
    "Receiver",
    "Rig",
    "SemlinkError",
    "Sender",
    "Sound",
    "SoundSettings",
    "StereoFinder",
    "StereoPair",
    "Still",
    "Transmitter",
    "open_detector",
    "open_finder",
    "open_rig",
    "open_source",
    "receive",
    "ros_topics",
    "transmit",
]
