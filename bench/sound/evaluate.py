"""Scoring a bundle's sound on a folder of real clips."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ...engines.backend import Backend
from ...engines.parts.sound import SoundPreset
from ...runtime import SoundSettings
from ...runtime.inputs.datasets.sound_clips import ClipFile, find_clips
from ...runtime.inputs.video import moving_pictures, opened_container
from .both import measure_both
from .judging import SoundJudge
from .picture import draw_spectrograms
from .speed import measure_speed
from .text import measure_text
from .trial import LoadedOnce, Trial
from .video import measure_video
from .vocoders import measure_vocoders

MEASUREMENTS = {
    "text": measure_text,
    "video": measure_video,
    "both": measure_both,
    "vocoders": measure_vocoders,
    "speed": measure_speed,
}
_PROMPTED = ("text", "both")
_MAX_CLIPS, _MAX_VIDEOS = 20_000, 300
_NOTE = "The paper's Table I has other evaluators and other data, so these scores do not compare with it."


def evaluate_sound(
    backend: Backend,
    settings: SoundSettings,
    folders: Sequence[Path],
    *,
    only: Sequence[str] = (),
    judge: Path | None = None,
    per_class: int = 8,
    picture: Path | None = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], None] = lambda work, done, total: None,
) -> dict[str, Any]:
    """A measurement for which the folders have no clips, or the preset no input, is left out."""
    if unknown := set(only) - set(MEASUREMENTS):
        raise SemlinkError(f"There is no measurement {unknown.pop()!r}. Choose from {', '.join(MEASUREMENTS)}.")
    if picture:
        if picture.suffix.lower() not in (".png", ".jpg", ".jpeg") or picture.is_dir():
            raise SemlinkError(f"Cannot write a picture to {picture}. Give a .png or a .jpg file.")
        claim = OutputRule(overwrite=overwrite, inputs=folders).claim(picture)
    sounds, videos = _sorted_out([clip for folder in folders for clip in find_clips(folder, "val")])
    if not (sounds or videos) and list(only) != ["speed"]:
        raise SemlinkError("Give --data a folder of clips that have sound.")
    trial = Trial(LoadedOnce(backend), settings, SoundJudge(judge), sounds, videos, per_class, progress)
    report: dict[str, Any] = {"evaluator": trial.judge.name, "note": _NOTE}
    for name, measure in MEASUREMENTS.items():
        if name in (only or MEASUREMENTS) and (name not in _PROMPTED or backend.bundle.layout_as(SoundPreset).has_text):
            report |= {name: result} if (result := measure(trial)) else {}
    if missing := [name for name in only if name not in report]:
        prompted = f"a preset that takes text, and clips of {', '.join(trial.judge.classes)}"
        needs = {"video": "videos", "both": f"videos with labelled onsets, {prompted}"}.get(missing[0], prompted)
        raise SemlinkError(f"Measuring {missing[0]} needs {needs}.")
    if picture and trial.examples:
        with claim:
            draw_spectrograms(trial.examples, claim.place)
        report["picture"] = claim.place
    return report


def _sorted_out(clips: Sequence[ClipFile]) -> tuple[list[ClipFile], list[ClipFile]]:
    """Those that have only sound, and those that have pictures too."""
    if len(clips) > _MAX_CLIPS:
        raise SemlinkError(f"There are {len(clips):,} clips, and the limit is {_MAX_CLIPS:,}. Give a smaller folder.")
    sounds: list[ClipFile] = []
    videos: list[ClipFile] = []
    for clip in clips:
        with opened_container(clip.path) as container:
            if container.streams.audio:
                (videos if moving_pictures(container) else sounds).append(clip)
    if len(videos) > _MAX_VIDEOS:
        raise SemlinkError(f"There are {len(videos):,} videos, and the limit is {_MAX_VIDEOS}. Give a smaller folder.")
    return sounds, videos
