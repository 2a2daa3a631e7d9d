"""What a user may choose about generated sound, and what each preset chooses otherwise."""

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass, fields, replace

from ...common.errors import SemlinkError
from ...engines.parts.sound import SAMPLE_RATE_HZ, SoundPreset
from .generation.sampling import SAMPLERS
from .generation.vocoders import VOCODERS

_MAX_STEPS, _MAX_WEIGHT = 1000, 100.0
_CHOICES = {
    "sampler": tuple(SAMPLERS),
    "guidance": ("double", "compositional"),
    "vocoder": tuple(VOCODERS),
    "unconditional": ("zeros", "embedded"),
}


@dataclass(frozen=True, kw_only=True)
class SoundSettings:
    """None leaves a choice to the preset."""

    negative: str = ""
    """What should not be heard."""
    seed: int = 0
    steps: int | None = None
    sampler: str = "dpm-solver++"
    guidance: str | None = None
    """`double` mixes video and prompt into one condition. With `compositional`, each steers alone."""
    weight: float | None = None
    """Of the mixed condition, or of the prompt."""
    negative_weight: float | None = None
    video_weight: float | None = None
    """For compositional guidance, which giving it chooses."""
    alignment_weight: float | None = None
    """Of the alignment classifier's gradient."""
    window_s: float | None = None
    vocoder: str | None = None
    unconditional: str | None = None
    """For `diff-foley`: the context with no video is `zeros`, as in its demo, or `embedded` zeros, as in training."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) not in (*choices, getattr(SoundSettings, name)):
                raise SemlinkError(f"There is no {name} {choice!r}. Choose from {', '.join(choices)}.")
        if not (isinstance(self.seed, numbers.Integral) and self.seed >= 0):
            raise SemlinkError(f"The seed must be a whole number from 0 up; got {self.seed!r}.")
        if not (self.steps is None or (isinstance(self.steps, numbers.Integral) and 1 <= self.steps < _MAX_STEPS)):
            raise SemlinkError(f"The steps must be a whole number from 1 to {_MAX_STEPS - 1}; got {self.steps!r}.")
        for name in ("weight", "negative_weight", "video_weight", "alignment_weight"):
            if not 0 <= (getattr(self, name) or 0) <= _MAX_WEIGHT:
                raise SemlinkError(
                    f"The {name.replace('_', ' ')} must be from 0 to {_MAX_WEIGHT:g}; got {getattr(self, name)}."
                )
        if not (self.window_s is None or 0 < self.window_s < math.inf):
            raise SemlinkError(f"The window must be a number of seconds above 0; got {self.window_s}.")

    def completed(self, preset: SoundPreset, user_stages: Collection[str] = ()) -> "SoundSettings":
        """With the preset's choices in place of None. What the preset cannot do is an error."""
        if not preset.has_text and (self.negative or self.guidance == "compositional"):
            raise SemlinkError(
                f"The {preset.name} preset takes no text, so it has only double guidance and no negative prompt."
            )
        vocoders = [name for name, vocoder in VOCODERS.items() if preset.stages.keys() >= set(vocoder.stages)]
        if self.vocoder not in (None, *vocoders):
            raise SemlinkError(
                f"This {preset.name} bundle has no vocoder network for {self.vocoder}. Use {' or '.join(vocoders)}."
            )
        if preset.has_text and self.unconditional == "zeros":
            raise SemlinkError("--unconditional zeros is for the diff-foley preset.")
        usual = _USUAL[preset.name]
        # Whoever exports a vocoder of their own means it to be heard.
        own = [name for name in vocoders if set(VOCODERS[name].stages) & set(user_stages)]
        usual = replace(usual, vocoder=next(name for name in (*own, usual.vocoder, *vocoders) if name in vocoders))
        if self.video_weight is not None and preset.has_text:
            usual = replace(usual, guidance="compositional")
        if (preset.name, self.guidance or usual.guidance) == ("paper", "compositional"):
            usual = replace(usual, weight=_PUBLISHED.video_weight)
        chosen = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        chosen["window_s"] = self.window_steps(preset) * preset.step_samples / SAMPLE_RATE_HZ
        return replace(usual, **chosen)

    def window_steps(self, preset: SoundPreset) -> int:
        shortest, longest = preset.window_steps
        step_s = preset.step_samples / SAMPLE_RATE_HZ
        steps = longest if self.window_s is None else 8 * round(self.window_s / step_s / 8)
        if not shortest <= steps <= longest:
            lengths = " to ".join(dict.fromkeys(f"{each * step_s:.0f}" for each in (shortest, longest)))
            raise SemlinkError(f"The {preset.name} preset's window is {lengths} s; got {self.window_s:g}.")
        return steps


_PUBLISHED = SoundSettings(
    steps=25, guidance="double", weight=4.5, negative_weight=2.5, video_weight=2.5, alignment_weight=50.0
)
_USUAL = {
    "edge": SoundSettings(
        steps=16,
        guidance="double",
        weight=3.0,
        negative_weight=2.0,
        video_weight=1.0,
        alignment_weight=0.0,
        vocoder="mel-inverter",
        unconditional="embedded",
    ),
    "paper": replace(_PUBLISHED, vocoder="gla-grad", unconditional="embedded"),
    "diff-foley": replace(_PUBLISHED, vocoder="griffin-lim", unconditional="zeros"),
}
