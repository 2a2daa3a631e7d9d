"""The parts that a bundle's folder may hold."""

from ...common.errors import check_choice
from .detector import DETECTOR
from .link import LINK
from .objects import OBJECTS
from .part import Part
from .predicted import PREDICTED
from .radio import RADIO
from .sound import SOUND

PARTS = {part.name: part for part in (LINK, DETECTOR, RADIO, SOUND, OBJECTS, PREDICTED)}
"""A part comes after any that it is made for."""


def part_named(name: str) -> Part:
    check_choice("part", name, PARTS)
    return PARTS[name]
