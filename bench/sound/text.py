"""Whether text steers: the judge must name what a prompt asks for, and hear less of what a negative prompt names."""

import itertools
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...engines.parts.sound import SoundPreset
from ...runtime.inputs.video import timed_pictures
from ...runtime.sound.spectra import Floats
from ...runtime.values.frames import Image
from .trial import CLIP_S, Trial, real_sound

PROMPTS: dict[str, list[str]] = json.loads((Path(__file__).parent / "prompts.json").read_text("utf-8"))
"""Wordings that training never sees. A class that has none is asked for by its caption."""
_FPS = 25


def measure_text(trial: Trial) -> dict[str, Any]:
    judge, groups = (
        trial.judge,
        {name: clips for name, clips in trial.by_class().items() if name in trial.judge.classes},
    )
    if not groups:
        return {}
    scenes = _scenes(trial)
    asked = [(name, turn, clip) for name, clips in groups.items() for turn, clip in enumerate(clips)]
    generated = []
    for done, (name, turn, clip) in enumerate(asked):
        trial.progress("Generating from prompts", done, len(asked))
        generated.append(_generated(trial, scenes[turn % len(scenes)], wording(name, turn), done))
        if name not in trial.examples:
            trial.examples[name] = real_sound(clip), generated[-1]
    verdicts, real = judge(generated), judge(real_sound(clip) for _, _, clip in asked)
    names, heard = [name for name, _, _ in asked], judge.named(verdicts)
    known = [clip for clip in trial.sounds if clip.caption in groups]
    return {
        "clips": len(asked),
        "named_generated": share_named(names, heard),
        "named_real": share_named(names, judge.named(real)),
        "all_real_clips": len(known),
        "named_all_real": share_named([clip.caption for clip in known], judge.named(judge(map(real_sound, known)))),
        **verdicts.against(real),
        "real_inception_score": real.against(real)["inception_score"],
        "missed": {
            wording(name, turn): other for (name, turn, _), other in zip(asked, heard, strict=True) if other != name
        },
        **_negative_prompts(trial, list(groups), scenes[0]),
    }


def _negative_prompts(trial: Trial, names: list[str], scene: list[Image]) -> dict[str, float]:
    """Ask for two sounds, with and without the second as the negative prompt."""
    if len(names) < 2:
        return {}
    chances = []
    for index, name in enumerate(names):
        trial.progress("Trying negative prompts", index, len(names))
        prompt = f"{names[index - len(names) // 2]} and {name}"
        pair = [_generated(trial, scene, prompt, index, negative) for negative in ("", name)]
        chances.append(trial.judge(pair).probabilities[:, trial.judge.classes.index(name)])
    without, with_negative = np.mean(chances, 0).tolist()
    return {"chance_without_negative": without, "chance_with_negative": with_negative}


def _scenes(trial: Trial) -> list[list[Image]]:
    """A still picture, and as often the start of a video that has nothing to do with the prompt."""
    frames, scenes = round(CLIP_S * _FPS), []
    still, shape = (
        [np.full((64, 64, 3), 128, np.uint8)] * frames,
        trial.backend.bundle.layout_as(SoundPreset).frame_shape,
    )
    for clip in trial.videos[: trial.per_class]:
        pictures = itertools.islice(timed_pictures(clip.path), frames)
        small = [
            np.asarray(cv2.resize(each, shape[::-1], interpolation=cv2.INTER_AREA), np.uint8) for each, _, _ in pictures
        ]
        scenes += [still, list(itertools.islice(itertools.cycle(small), frames))]
    return scenes or [still]


def wording(name: str, turn: int) -> str:
    wordings = PROMPTS.get(name, [name])
    return wordings[turn % len(wordings)]


def _generated(trial: Trial, scene: list[Image], prompt: str, number: int, negative: str | None = None) -> Floats:
    negative = trial.settings.negative if negative is None else negative
    return trial.foley(seed=trial.settings.seed + number, negative=negative).generate(scene, _FPS, prompt)


def share_named(wanted: list[str], heard: list[str]) -> float:
    return float(np.mean([one == other for one, other in zip(wanted, heard, strict=True)]))
