"""A bundle's 3D detector: a bundle of its own in a subfolder. No stream depends on it, and it suits any link."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...common.errors import SemlinkError
from ..parts.link import MAX_CROPS, OBJECT_STAGES
from ..stages import Side, Stage
from .bundle import MANIFEST, OBJECTS_FOLDER, SHIPPED_BUNDLE, Bundle, Lengths, Manifest, SharingBundle, read_manifest

SHIPPED_OBJECTS = SHIPPED_BUNDLE / OBJECTS_FOLDER
_USUAL_CROPS = 12


class ObjectsManifest(Manifest):
    part: Literal["objects"] = "objects"
    sides: list[Side] = Field(default=["receiver"])


class ObjectsBundle(SharingBundle):
    subfolder = OBJECTS_FOLDER
    manifest: ObjectsManifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "ObjectsBundle":
        """Open the 3D detector of the bundle in `folder`, or else the shipped one."""
        outer = SHIPPED_BUNDLE if folder is None else Path(folder)
        if not (outer / OBJECTS_FOLDER / MANIFEST).is_file():
            Bundle.open(outer)
            raise SemlinkError(f"{outer} has no 3D detector. Add it with: semlink export --part objects --out {outer}")
        return cls(outer / OBJECTS_FOLDER, read_manifest(outer / OBJECTS_FOLDER, ObjectsManifest))

    @property
    def declared_stages(self) -> dict[str, Stage]:
        return OBJECT_STAGES

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """The proposer sees only left views."""
        return super().usual_lengths(stage, pairs, size) | {"batch": pairs, "crops": pairs * _USUAL_CROPS}

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        shortest, longest = super().length_limits(stage, pairs, largest_size)
        return shortest | {"batch": 1, "crops": 1}, longest | {"batch": pairs, "crops": pairs * MAX_CROPS}
