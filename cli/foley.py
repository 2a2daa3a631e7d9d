"""`foley`, and the options of every command that generates sound."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from ..common.errors import SemlinkError, needs_extra
from ..common.progress import progress
from ..engines.bundle.bundle import Bundle
from ..engines.parts.sound import SOUND, SoundManifest
from ..runtime import Foley, Sound, SoundSettings
from ..runtime.inputs.video import video_duration_s
from ..runtime.sound.text.model_captions import ModelCaptioner
from . import options
from .console import peak_memory_mb, say, show, show_json

_FAINT_PEAK = 0.02


@dataclass(frozen=True)
class Wording:
    """The options that say where a sound's text comes from."""

    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="What is to be heard. Default: a caption of the video.")
    ] = None
    refine: Annotated[
        str | None,
        Option(metavar="MODEL", help="First reword the prompt with this Flan-T5, such as google/flan-t5-base."),
    ] = None
    captioner: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Caption the video with this language model, such as HuggingFaceTB/SmolVLM-256M-Instruct, "
            "or a folder.",
        ),
    ] = None

    def open_captioner(self, *, wait: bool, sound: bool = True) -> ModelCaptioner | None:
        if self.captioner is None:
            return None
        if not sound:
            raise SemlinkError("--captioner is for sound. Add --sound.")
        if self.prompt and self.prompt.strip():
            raise SemlinkError("--captioner writes the text for a video that has no --prompt. Give only one of them.")
        progress("Loading the captioner")
        return ModelCaptioner(self.captioner, wait=wait)

    def refined(self) -> str | None:
        if (model := self.refine) is None:
            return self.prompt
        if not (self.prompt and self.prompt.strip()):
            raise SemlinkError("--refine rewords a prompt. Give --prompt too.")
        with needs_extra("train", "--refine"):
            from ..models.sound.refiner import refine
        try:
            prompt = refine(self.prompt, model)
        except (OSError, ValueError) as error:
            raise SemlinkError(f"Cannot load Flan-T5 from {model}. Give --refine a hub name or a folder.") from error
        say(f"Refined the prompt to: {prompt}")
        return prompt


@dataclass(frozen=True)
class Generating:
    """An option for each of the `SoundSettings`."""

    negative: Annotated[str | None, Option(help="What is not to be heard.")] = None
    seed: Annotated[int | None, Option(help="The same seed gives the same sound. Default: 0.")] = None
    window_s: Annotated[
        float | None,
        Option("--window", help="Seconds generated at once, 1 to 8 (default). With 2, a live delay is under 3 s."),
    ] = None
    steps: Annotated[int | None, Option(help="Of the sampler.")] = None
    sampler: Annotated[str | None, Option(help="dpm-solver++ (default) or ddim.")] = None
    guidance: Annotated[str | None, Option(help="double or compositional.")] = None
    weight: Annotated[float | None, Option(help="How hard the video and the prompt steer.")] = None
    negative_weight: Annotated[float | None, Option(help="How hard the negative prompt does.")] = None
    video_weight: Annotated[
        float | None, Option(help="How hard the video does. It chooses compositional guidance.")
    ] = None
    alignment_weight: Annotated[float | None, Option(help="How hard the alignment classifier does.")] = None
    vocoder: Annotated[str | None, Option(help="mel-inverter, griffin-lim or gla-grad.")] = None
    unconditional: Annotated[str | None, Option(help="For diff-foley: zeros (default) or embedded.")] = None

    def settings(self) -> SoundSettings | None:
        """None if no option is given."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return SoundSettings(**given) if given else None


class FoleyCommand(TyperCommand):
    """Its help lists the shipped sounds, which are read only when the help is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        manifest = Bundle.open(part=SOUND).manifest
        assert isinstance(manifest, SoundManifest)
        with formatter.section("The sounds that the shipped weights know"):
            formatter.write_text(f"{', '.join(manifest.known_sounds)}. A prompt for any other brings a warning.")


def foley(
    running: options.Running,
    video: Annotated[Path, Argument(metavar="VIDEO", help="Any video file. Its own sound is not used.")],
    out: Annotated[Path, Option(help="A .wav, or the video with the new sound: .mp4, .mov or .mkv.")],
    wording: Wording,
    generating: Generating,
    overwrite: options.Overwrite = False,
) -> None:
    """Generate sound from a video and a line of text."""
    total_s = video_duration_s(video) if video.is_file() else None
    settings, prompt = generating.settings(), wording.refined()
    generator = Foley(settings, captioner=wording.open_captioner(wait=True), **running.keywords)
    with generator:

        def on_sound(sound: Sound) -> None:
            done_s = sound.time_s + len(sound.samples) / sound.sample_rate_hz
            progress("Generating seconds of sound", round(done_s), round(total_s or 0) or None)

        began_s = time.perf_counter()
        generator.write(video, out, prompt, overwrite=overwrite, on_sound=on_sound)
        report: dict[str, Any] = {**generator.report(), "total_s": round(time.perf_counter() - began_s, 3)}
    if report["peak"] < _FAINT_PEAK and not report["unknown_prompts"]:
        say("Warning: the sound is faint, since these weights saw little to hear in the video. Give a --prompt.")
    show_json({"out": out, **report, "peak_memory_mb": peak_memory_mb()})
    texts = f"the text {report['prompts'][-1]!r}" if report["prompts"] else "no text"
    show(
        f"Wrote {out}: {report['seconds']:.2f} s of generated sound, from the video and {texts}, "
        f"in {report['total_s']:.1f} s on {report['backend']} {report['precision']}."
    )
