"""The parts that a bundle's folder may hold: the stereo link, its channel codec, sound, and the 3D detector."""

from pathlib import Path
from typing import Literal

from ...common.errors import SemlinkError
from ..bundle.bundle import MANIFEST, SHIPPED_BUNDLE, Bundle, is_sound_folder
from ..bundle.objects_bundle import ObjectsBundle
from ..bundle.radio_bundle import RadioBundle
from ..bundle.sound_bundle import SoundBundle

Part = Literal["link", "radio", "sound", "objects"]
_BUNDLES: dict[Part, type[Bundle]] = {
    "link": Bundle,
    "radio": RadioBundle,
    "sound": SoundBundle,
    "objects": ObjectsBundle,
}
_CHOICES: dict[str, tuple[Part, ...]] = {**{part: (part,) for part in _BUNDLES}, "both": ("link", "sound")}


def named_parts(choice: str) -> tuple[Part, ...]:
    if choice not in _CHOICES:
        raise SemlinkError(f"There is no part {choice!r}. Choose from {', '.join(_CHOICES)}.")
    return _CHOICES[choice]


def open_parts(folder: Path | None = None, choice: str | None = None) -> dict[Part, Bundle]:
    """Open the chosen parts, or else those that the folder has. No folder means the shipped bundle."""
    parts = _present_parts(folder or SHIPPED_BUNDLE) if choice is None else named_parts(choice)
    return {part: _BUNDLES[part].open(folder) for part in parts}


def _present_parts(folder: Path) -> tuple[Part, ...]:
    if is_sound_folder(folder):
        return ("sound",)
    return tuple(part for part, kind in _BUNDLES.items() if (folder / kind.subfolder / MANIFEST).is_file()) or ("link",)
