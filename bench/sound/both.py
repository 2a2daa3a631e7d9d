"""Text and video together: the prompt must say what is heard, and the video when. A steady sound must not pulse."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...engines.parts.sound import HOP_SAMPLES, SAMPLE_RATE_HZ, SoundPreset
from ...runtime.sound.onsets import onsets_s
from ...runtime.sound.spectra import DB_PER_UNIT, Floats, MelScale
from ...runtime.sound.video import shrunk
from .scores import Rows, f1, onset_counts
from .text import share_named, wording
from .trial import Trial, judged_pieces, real_sound
from .video import PICTURED_S, first_pictures

SUDDEN, STEADY = ("dog bark", "car horn", "person sneeze"), ("rain", "engine idling")
_AROUND_FRAMES = 12


def measure_both(trial: Trial) -> dict[str, Any]:
    real_clips = {name: [clip for clip in trial.sounds if clip.caption == name] for name in SUDDEN + STEADY}
    names = [name for name, clips in real_clips.items() if clips and name in trial.judge.classes]
    videos, preset = [clip for clip in trial.videos if clip.events], trial.backend.bundle.layout_as(SoundPreset)
    if not (names and videos):
        return {}
    scale = MelScale(preset.mel_range_hz)
    counts: defaultdict[str, list[Rows]] = defaultdict(list)
    rises_db: defaultdict[str, list[float]] = defaultdict(list)
    heard: defaultdict[str, list[str]] = defaultdict(list)
    for turn, clip in enumerate(videos):
        trial.progress("Generating from prompts and videos", turn, len(videos))
        pictures = [(shrunk(each, preset.frame_shape), from_s, to_s) for each, from_s, to_s in first_pictures(clip)]
        events_s = np.array([time_s for time_s, _ in clip.events if time_s < pictures[-1][2]])
        for name in names:
            stretches = trial.foley(seed=trial.settings.seed + turn).soundtrack(pictures, wording(name, turn))
            mel = scale.mel(sound := np.concatenate([stretch.samples for stretch in stretches]))
            counts[name].append(onset_counts(onsets_s(mel), events_s))
            rises_db[name] += _rises_db(mel, events_s)
            heard[name] += trial.judge.named(trial.judge(judged_pieces(sound)))
            if not turn:
                shown = real_sound(clip, PICTURED_S), sound[: PICTURED_S * SAMPLE_RATE_HZ]
                trial.examples[f"{name}, with {clip.path.name}"] = shown
    return {
        name: {
            "onset_f1": f1(counts[name]),
            "rise_at_events_db": float(np.mean(rises_db[name])) if rises_db[name] else None,
            "named_generated": share_named([name] * len(heard[name]), heard[name]),
            "named_real": share_named(
                [name] * len(real_clips[name]), trial.judge.named(trial.judge(map(real_sound, real_clips[name])))
            ),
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
