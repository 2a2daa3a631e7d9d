"""Scoring a bundle's sound on a folder of real clips, timing it, and drawing it beside the truth."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...common.errors import SemlinkError, chosen
from ...common.output_rule import OutputRule
from ...common.progress import tracked
from ...engines.backend import Backend, backend_for
from ...engines.parts.sound import MEL_BANDS, SAMPLE_RATE_HZ
from ...runtime import Foley, SoundSettings
from ...runtime.inputs.datasets.sound_clips import ClipFile, find_clips
from ...runtime.inputs.video import moving_pictures, opened_container
from ...runtime.sound.spectra import Floats, MelScale
from .judging import SoundJudge
from .steering import measure_both, measure_text, measure_video
from .trial import LoadedOnce, Trial
from .vocoders import measure_vocoders

_PROMPTED = ("text", "both")
_MAX_CLIPS, _MAX_VIDEOS = 20_000, 300
_NOTE = "The paper's Table I has other evaluators and other data, so these scores do not compare with it."
_SECONDS, _FPS, _ROUNDS = 8, 25, 7
_COLUMNS, _MOST_EXAMPLES = 3, 30


def evaluate_sound(
    backend: Backend,
    settings: SoundSettings,
    folders: Sequence[Path],
    only: Sequence[str],
    judge: Path | None,
    per_class: int,
    picture: Path,
    *,
    overwrite: bool,
) -> dict[str, Any]:
    """A measurement for which the folders have no clips, or the preset no input, is left out."""
    measurements = {"text": measure_text, "video": measure_video, "both": measure_both}
    measurements |= {"vocoders": measure_vocoders, "speed": measure_speed}
    only = chosen("measurement", only, measurements)
    if picture.suffix.lower() not in (".png", ".jpg", ".jpeg") or picture.is_dir():
        raise SemlinkError(f"Cannot write a picture to {picture}. Give a .png or a .jpg file.")
    claim = OutputRule(overwrite=overwrite, inputs=folders).claim(picture)
    sounds, videos = _sorted_out([clip for folder in folders for clip in find_clips(folder, "val")])
    if not (sounds or videos) and list(only) != ["speed"]:
        raise SemlinkError("Give --data a folder of clips that have sound.")
    trial = Trial(LoadedOnce(backend), settings, SoundJudge(judge), sounds, videos, per_class)
    report: dict[str, Any] = {"evaluator": trial.judge.name, "note": _NOTE}
    for name, measure in measurements.items():
        if name in (only or measurements) and (name not in _PROMPTED or trial.preset.has_text):
            report |= {name: result} if (result := measure(trial)) else {}
    if missing := [name for name in only if name not in report]:
        prompted = f"a preset that takes text, and clips of {', '.join(trial.judge.classes)}"
        needs = {"video": "videos", "both": f"videos with labelled onsets, {prompted}"}.get(missing[0], prompted)
        raise SemlinkError(f"Measuring {missing[0]} needs {needs}.")
    if trial.examples:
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


def measure_speed(trial: Trial) -> dict[str, Any]:
    """The two take turns, and the first turn only warms them up."""
    pictures = list(np.random.default_rng(0).integers(256, size=(_SECONDS * _FPS, 224, 224, 3), dtype=np.uint8))
    prompt = "a dog barking" if trial.preset.has_text else None
    backends = {
        f"{each.name} {each.precision}": each for each in (trial.backend, backend_for(trial.backend.bundle, "torch"))
    }
    foleys = {name: Foley(trial.settings, backend=backend) for name, backend in backends.items()}
    times_s: dict[str, list[tuple[float, float, float]]] = {name: [] for name in foleys}
    for _ in tracked("Timing", range(_ROUNDS + 1)):
        for name, foley in foleys.items():
            began_s = time.perf_counter()
            foley.generate(pictures, _FPS, prompt)
            report: dict[str, Any] = foley.report()
            times_s[name].append((time.perf_counter() - began_s, report["generation_s"], report["engine_s"]))
    names = "total_s", "generation_s", "engine_s"
    return {name: dict(zip(names, np.median(own[1:], 0).tolist(), strict=True)) for name, own in times_s.items()}


def draw_spectrograms(examples: Mapping[str, tuple[Floats, Floats]], path: Path) -> None:
    shown, scale = list(examples.items())[-_MOST_EXAMPLES:], MelScale((0, SAMPLE_RATE_HZ / 2))
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure((13, 0.4 + 1.7 * rows), layout="constrained")
    figure.suptitle("Real above, generated below. Seconds across; 0 to 8 kHz on the mel scale upwards.", fontsize=10)
    for panel, (title, sounds) in zip(figure.subfigures(rows, _COLUMNS, squeeze=False).flat, shown, strict=False):
        panel.suptitle(title[:50], fontsize=8, parse_math=False)
        for axes, sound in zip(panel.subplots(2, sharex=True), sounds, strict=True):
            extent = (0, len(sound) / SAMPLE_RATE_HZ, 0, MEL_BANDS)
            axes.imshow(
                scale.mel(sound).T, origin="lower", aspect="auto", cmap="magma", vmin=0.1, vmax=0.9, extent=extent
            )
            axes.set(yticks=[], xlim=(0, max(map(len, sounds)) / SAMPLE_RATE_HZ))
            axes.tick_params(labelsize=7)
    figure.savefig(path, dpi=80)
