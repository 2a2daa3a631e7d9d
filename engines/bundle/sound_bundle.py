"""A bundle's sound: a bundle of its own in a subfolder, so that retraining it leaves the link's recordings alone."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...common.errors import SemlinkError
from ..parts.link import Preset
from ..parts.sound import MAX_BRANCHES, SOUND_PRESETS, SoundPreset, SoundPresetName
from ..stages import Stage
from .bundle import (
    MANIFEST,
    SHIPPED_BUNDLE,
    SOUND_FOLDER,
    Lengths,
    Manifest,
    SharingBundle,
    is_sound_folder,
    read_manifest,
)

SHIPPED_SOUND = SHIPPED_BUNDLE / SOUND_FOLDER
_BATCHED_STAGES = ("mixer", "unet")
_USUAL_BRANCHES = 2


class SoundManifest(Manifest):
    """Its `weights_id` names every sound network."""

    part: Literal["sound"] = "sound"
    preset: SoundPresetName  # type: ignore[assignment]
    features_id: str = Field(pattern="^[0-9a-f]{8}$")
    """Names the video encoder's weights, which are all that a stream's features depend on."""
    agent_attention: bool = False
    embedded_classifier: bool = False
    text_model: str | None = None
    """Where the text encoder of `paper` came from."""


class SoundBundle(SharingBundle):
    subfolder = SOUND_FOLDER
    manifest: SoundManifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "SoundBundle":
        """Open the sound of the bundle in `folder`, or the sound folder itself, or else the shipped sound."""
        given = SHIPPED_BUNDLE if folder is None else Path(folder)
        found = given if is_sound_folder(given) else given / SOUND_FOLDER
        if not (found / MANIFEST).is_file():
            if (given / MANIFEST).is_file():
                raise SemlinkError(f"{given} has no sound. Add it with: semlink export --part sound --out {given}")
            raise SemlinkError(f"{given} is not a bundle: it has no {MANIFEST}. `semlink export` writes one.")
        return cls(found, read_manifest(found, SoundManifest))

    @property
    def preset(self) -> Preset:
        raise SemlinkError(f"{self.folder} holds sound, and no stereo link. Open the link with `open_backend`.")

    @property
    def sound(self) -> SoundPreset:
        return SOUND_PRESETS[self.manifest.preset]

    @property
    def features_id(self) -> int:
        return int(self.manifest.features_id, 16)

    @property
    def declared_stages(self) -> dict[str, Stage]:
        return self.sound.stages

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """The longest window, or one chunk of video. Neither the views' size nor their count has a say."""
        if stage.name == "video_encoder":
            return self.length_limits(stage, pairs, size)[0]
        batch = _USUAL_BRANCHES if stage.name in _BATCHED_STAGES else 1
        return self.sound.window_lengths(self.sound.window_steps[1], batch)

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        sound = self.sound
        shortest = sound.window_lengths(sound.window_steps[0])
        longest = sound.window_lengths(sound.window_steps[1], MAX_BRANCHES if stage.name in _BATCHED_STAGES else 1)
        if stage.name == "video_encoder":
            shortest["video_frames"] = sound.video_chunk_frames + 2 * sound.video_margin_frames
        return shortest, longest
