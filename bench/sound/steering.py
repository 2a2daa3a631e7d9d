"""Whether text and video steer. The judge must name what a prompt asks for, and it must start when the video says."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...common.progress import tracked
from ...engines.parts.sound import HOP_SAMPLES, SAMPLE_RATE_HZ
from ...runtime.foley import TimedPictures
from ...runtime.inputs.datasets.sound_clips import ClipFile
from ...runtime.inputs.video import timed_pictures
from ...runtime.sound.spectra import DB_PER_UNIT, Floats, MelScale, onsets_s
from ...runtime.sound.video import VideoFeatures, shrunk
from ...runtime.values.frames import Image
from .judging import Rows, f1, onset_counts
from .trial import CLIP_S, Trial, judged_pieces, real_sound

PROMPTS: dict[str, list[str]] = json.loads((Path(__file__).parent / "prompts.json").read_text("utf-8"))
"""Wordings that training never sees. A class that has none is asked for by its caption."""
_FPS = 25
SUDDEN, STEADY = ("dog bark", "car horn", "person sneeze"), ("rain", "engine idling")
_AROUND_FRAMES = 12
_LONGEST_VIDEO_S = 120.0
_WRONG_VIDEOS = 5
PICTURED_SAMPLES, _PICTURED_VIDEOS = 10 * SAMPLE_RATE_HZ, 6


def measure_text(trial: Trial) -> dict[str, Any]:
    judge = trial.judge
    groups = {name: clips for name, clips in trial.by_class().items() if name in judge.classes}
    if not groups:
        return {}
    scenes = _scenes(trial)
    asked = [(name, turn, clip) for name, clips in groups.items() for turn, clip in enumerate(clips)]
    generated = []
    for done, (name, turn, clip) in enumerate(tracked("Generating from prompts", asked)):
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
        "named_all_real": _share_of_real(trial, known),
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
    for index, name in enumerate(tracked("Trying negative prompts", names)):
        prompt = f"{names[index - len(names) // 2]} and {name}"
        pair = [_generated(trial, scene, prompt, index, negative) for negative in ("", name)]
        chances.append(trial.judge(pair).probabilities[:, trial.judge.classes.index(name)])
    without, with_negative = np.mean(chances, 0).tolist()
    return {"chance_without_negative": without, "chance_with_negative": with_negative}


def _scenes(trial: Trial) -> list[list[Image]]:
    """A still picture, and as often the start of a video that has nothing to do with the prompt."""
    frames, scenes = round(CLIP_S * _FPS), []
    still, size = [np.full((64, 64, 3), 128, np.uint8)] * frames, trial.preset.frame_shape[::-1]
    for clip in trial.videos[: trial.per_class]:
        pictures = timed_pictures(clip.path)
        small = (np.asarray(cv2.resize(each, size, interpolation=cv2.INTER_AREA), np.uint8) for each, _, _ in pictures)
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


def _share_of_real(trial: Trial, clips: list[ClipFile]) -> float:
    return share_named([clip.caption for clip in clips], trial.judge.named(trial.judge(map(real_sound, clips))))


def measure_both(trial: Trial) -> dict[str, Any]:
    real_clips = {name: [clip for clip in trial.sounds if clip.caption == name] for name in SUDDEN + STEADY}
    names = [name for name, clips in real_clips.items() if clips and name in trial.judge.classes]
    videos, preset = [clip for clip in trial.videos if clip.events], trial.preset
    if not (names and videos):
        return {}
    scale = MelScale(preset.mel_range_hz)
    counts: defaultdict[str, list[Rows]] = defaultdict(list)
    rises_db: defaultdict[str, list[float]] = defaultdict(list)
    heard: defaultdict[str, list[str]] = defaultdict(list)
    for turn, clip in enumerate(tracked("Generating from prompts and videos", videos)):
        pictures = [(shrunk(each, preset.frame_shape), from_s, to_s) for each, from_s, to_s in first_pictures(clip)]
        events_s = np.array([time_s for time_s, _ in clip.events if time_s < pictures[-1][2]])
        for name in names:
            stretches = trial.foley(seed=trial.settings.seed + turn).soundtrack(pictures, wording(name, turn))
            mel = scale.mel(sound := np.concatenate([stretch.samples for stretch in stretches]))
            counts[name].append(onset_counts(onsets_s(mel), events_s))
            rises_db[name] += _rises_db(mel, events_s)
            heard[name] += trial.judge.named(trial.judge(judged_pieces(sound)))
            if not turn:
                shown = real_sound(clip, PICTURED_SAMPLES / SAMPLE_RATE_HZ), sound[:PICTURED_SAMPLES]
                trial.examples[f"{name}, with {clip.path.name}"] = shown
    return {
        name: {
            "onset_f1": f1(counts[name]),
            "rise_at_events_db": float(np.mean(rises_db[name])) if rises_db[name] else None,
            "named_generated": share_named([name] * len(heard[name]), heard[name]),
            "named_real": _share_of_real(trial, real_clips[name]),
        }
        for name in names
    }


def _rises_db(mel: Floats, events_s: Rows) -> list[float]:
    """How much louder the fifth of a second after each event is than that before it."""
    level_db = DB_PER_UNIT * mel.mean(1)
    return [
        float(level_db[frame:][:_AROUND_FRAMES].mean() - level_db[frame - _AROUND_FRAMES : frame].mean())
        for frame in np.round(events_s * SAMPLE_RATE_HZ / HOP_SAMPLES).astype(int)
        if _AROUND_FRAMES <= frame <= len(mel) - _AROUND_FRAMES
    ]


@dataclass(frozen=True, eq=False)
class _Take:
    features: Floats
    mels: dict[str, Floats]
    """Of the `real` and the `generated` sound, and likewise their onsets."""
    onsets_s: dict[str, Rows]
    labelled_s: Rows
    length_s: float


def measure_video(trial: Trial) -> dict[str, Any]:
    if not trial.videos:
        return {}
    takes, captions = [], set[str]()
    pieces: dict[str, list[Floats]] = {"real": [], "generated": []}
    scale = MelScale(trial.preset.mel_range_hz)
    for done, clip in enumerate(tracked("Generating from videos", trial.videos)):
        foley = trial.foley(seed=trial.settings.seed + done)
        generated = np.concatenate([sound.samples for sound in foley.soundtrack(first_pictures(clip))])
        report: dict[str, Any] = foley.report()
        captions |= set(report["prompts"])
        real = real_sound(clip, _LONGEST_VIDEO_S)
        sounds = {"real": real, "generated": np.pad(generated, (0, len(real)))[: len(real)]}
        for name, sound in sounds.items():
            pieces[name] += judged_pieces(sound)
        if done < _PICTURED_VIDEOS:
            trial.examples[clip.path.name] = real[:PICTURED_SAMPLES], generated[:PICTURED_SAMPLES]
        mels = {name: scale.mel(sound) for name, sound in sounds.items()}
        onsets = {name: onsets_s(mel) for name, mel in mels.items()}
        labelled = np.array([time_s for time_s, _ in clip.events])
        takes.append(_Take(_features(trial, clip), mels, onsets, labelled, len(real) / SAMPLE_RATE_HZ))
    right = [(take, take) for take in takes]
    shifts = range(1, min(len(takes), _WRONG_VIDEOS + 1))
    wrong = [(take, takes[index - shift]) for index, take in enumerate(takes) for shift in shifts]
    pairings = {"generated": ("generated", right), "wrong_video": ("generated", wrong), "real": ("real", right)}
    return {
        "videos": len(takes),
        "captions": sorted(captions),
        **trial.judge(pieces["generated"]).against(trial.judge(pieces["real"])),
        "timing": {row: _timing(trial, sound, pairs) for row, (sound, pairs) in pairings.items()},
    }


def first_pictures(clip: ClipFile) -> TimedPictures:
    return itertools.takewhile(lambda timed: timed[1] < _LONGEST_VIDEO_S, timed_pictures(clip.path))


def _features(trial: Trial, clip: ClipFile) -> Floats:
    features = VideoFeatures(trial.preset, trial.runner("video_encoder"), live=False)
    pushed = [features.push(picture, time_s) for picture, time_s, _ in first_pictures(clip)]
    return np.concatenate([*pushed, features.finish()])


def _timing(trial: Trial, sound: str, pairs: list[tuple[_Take, _Take]]) -> dict[str, float | None]:
    """Each pair is the take that is heard and the take that is seen."""
    labelled, heard = [], []
    for audible, seen in pairs:
        found, real, labels = (
            times_s[times_s < min(audible.length_s, seen.length_s)]
            for times_s in (audible.onsets_s[sound], seen.onsets_s["real"], seen.labelled_s)
        )
        heard.append(onset_counts(found, real))
        labelled += [onset_counts(found, labels)] if len(seen.labelled_s) else []
    aligned = _aligned(trial, [(audible.mels[sound], seen.features) for audible, seen in pairs])
    return {"onset_f1": f1(labelled), "onset_f1_heard": f1(heard), "alignment_accuracy": aligned}


def _aligned(trial: Trial, pairs: list[tuple[Floats, Floats]]) -> float | None:
    """The share of whole windows to which the bundle's own classifier gives a chance above a half."""
    preset, encoder, classifier = trial.preset, trial.runner("mel_encoder"), trial.runner("alignment")
    lengths, verdicts = preset.window_lengths(64), []
    for mel, features in pairs:
        for window in range(len(mel) // lengths["mel_frames"]):
            first_frame = round(window * lengths["samples"] / SAMPLE_RATE_HZ * preset.video_fps)
            if len(video := features[first_frame:][: lengths["video_frames"]]) == lengths["video_frames"]:
                latents = encoder({"mel": mel[None, window * lengths["mel_frames"] :][:, : lengths["mel_frames"]]})
                inputs = {"latents": latents["encoded_latents"], "time": np.zeros(1, np.float32)}
                verdicts.append(classifier(inputs | {"video_features": video[None]})["aligned"][0] > 0.5)
    return float(np.mean(verdicts)) if verdicts else None
