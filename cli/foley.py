"""`foley`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..engines.bundle.bundle import Bundle
from ..engines.parts.sound import SOUND, SoundManifest
from ..runtime import Foley, Sound, SoundSettings
from ..runtime.inputs.video import video_duration_s
from .console import Status, peak_memory_mb, say, show, show_json
from .options.groups import Running
from .options.outputs import OverwriteOption
from .options.sound import CaptionerOption, PromptOption, RefineOption, model_captioner, refined, with_sound_settings

_FAINT_PEAK = 0.02


class FoleyCommand(TyperCommand):
    """Its help lists the shipped sounds, which are read only when the help is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        manifest = Bundle.open(part=SOUND).manifest
        assert isinstance(manifest, SoundManifest)
        with formatter.section("The sounds that the shipped weights know"):
            formatter.write_text(f"{', '.join(manifest.known_sounds)}. A prompt for any other brings a warning.")


@with_sound_settings
def foley(
    video: Annotated[Path, typer.Argument(metavar="VIDEO", help="Any video file. Its own sound is not used.")],
    out: Annotated[Path, typer.Option(help="A .wav, or the video with the new sound: .mp4, .mov or .mkv.")],
    prompt: PromptOption = None,
    refine: RefineOption = None,
    captioner: CaptionerOption = None,
    settings: SoundSettings | None = None,
    overwrite: OverwriteOption = False,
    *,
    running: Running,
) -> None:
    """Generate sound from a video and a line of text."""
    total_s = video_duration_s(video) if video.is_file() else None
    prompt = refined(prompt, refine)
    captions = model_captioner(captioner, prompt, wait=True)
    generator = Foley(settings, captioner=captions, **running.keywords)
    with generator, Status() as status:

        def progress(sound: Sound) -> None:
            done_s = sound.time_s + len(sound.samples) / sound.sample_rate_hz
            status.update("Generating seconds of sound", round(done_s), round(total_s or 0) or None)

        began_s = time.perf_counter()
        generator.write(video, out, prompt, overwrite=overwrite, on_sound=progress)
        report: dict[str, Any] = {**generator.report(), "total_s": round(time.perf_counter() - began_s, 3)}
    if report["peak"] < _FAINT_PEAK and not report["unknown_prompts"]:
        say("Warning: the sound is faint, since these weights saw little to hear in the video. Give a --prompt.")
    if running.json:
        show_json({"out": out, **report, "peak_memory_mb": peak_memory_mb()})
        return
    texts = f"the text {report['prompts'][-1]!r}" if report["prompts"] else "no text"
    show(
        f"Wrote {out}: {report['seconds']:.2f} s of generated sound, from the video and {texts}, "
        f"in {report['total_s']:.1f} s on {report['backend']} {report['precision']}."
    )
