"""A bundle's channel codec: a bundle of its own in a subfolder, so that it leaves the link's weights id alone."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...common.errors import SemlinkError
from ..parts.link import EDGE_RADIO_STAGES, PAPER_RADIO_STAGES
from ..stages import Stage
from .bundle import MANIFEST, RADIO_FOLDER, SHIPPED_BUNDLE, Bundle, Lengths, Manifest, read_manifest

SHIPPED_RADIO = SHIPPED_BUNDLE / RADIO_FOLDER


class RadioManifest(Manifest):
    """Its `weights_id` names all that symbols depend on: its own networks, and the link's."""

    part: Literal["radio"] = "radio"
    link_id: str = Field(pattern="^[0-9a-f]{8}$")
    """The `weights_id` of the link whose latents it carries."""


class RadioBundle(Bundle):
    subfolder = RADIO_FOLDER
    manifest: RadioManifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "RadioBundle":
        """Open the channel codec of the bundle in `folder`, or else the shipped one."""
        outer = SHIPPED_BUNDLE if folder is None else Path(folder)
        if not (outer / RADIO_FOLDER / MANIFEST).is_file():
            Bundle.open(outer)
            raise SemlinkError(f"{outer} has no channel codec. Add it with: semlink export --part radio --out {outer}")
        return cls(outer / RADIO_FOLDER, read_manifest(outer / RADIO_FOLDER, RadioManifest))

    def link(self) -> Bundle:
        """The bundle around it, whose stages run before and after its own."""
        link = Bundle.open(self.folder.parent)
        if link.manifest.weights_id != self.manifest.link_id:
            raise SemlinkError(f"{self.folder} was made for another link's weights. Export the bundle again.")
        return link

    @property
    def declared_stages(self) -> dict[str, Stage]:
        return PAPER_RADIO_STAGES if self.manifest.paper_ratio else EDGE_RADIO_STAGES

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        return _with_plane(super().usual_lengths(stage, pairs, size), "key")

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        shortest, longest = super().length_limits(stage, pairs, largest_size)
        return _with_plane(shortest, "global"), _with_plane(longest, "key")


def _with_plane(lengths: Lengths, unit: str) -> Lengths:
    """The networks of `paper` take its global latents, and then its larger key-area ones."""
    return lengths | {name.replace(unit, "plane"): length for name, length in lengths.items() if name.startswith(unit)}
