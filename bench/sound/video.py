"""Whether video steers: sound that is generated with no prompt must start when the real sound does."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.progress import tracked
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ...runtime.foley import TimedPictures
from ...runtime.inputs.datasets.sound_clips import ClipFile
from ...runtime.inputs.video import timed_pictures
from ...runtime.sound.spectra import Floats, MelScale, onsets_s
from ...runtime.sound.video import VideoFeatures
from .judging import Rows, f1, onset_counts
from .trial import Trial, judged_pieces, real_sound

_LONGEST_VIDEO_S = 120.0
_WRONG_VIDEOS = 5
PICTURED_SAMPLES, _PICTURED_VIDEOS = 10 * SAMPLE_RATE_HZ, 6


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
