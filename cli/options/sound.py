"""The options of every command that generates sound."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ...common.errors import SemlinkError, needs_extra
from ...runtime import SoundSettings
from ...runtime.sound.text.model_captions import ModelCaptioner
from ..console import Status, say
from .groups import taking

PromptOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What is to be heard. Default: a caption of the video.")
]
RefineOption = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="First reword the prompt with this Flan-T5, such as google/flan-t5-base."),
]
CaptionerOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="Caption the video with this language model, such as HuggingFaceTB/SmolVLM-256M-Instruct, or a folder.",
    ),
]

_SETTINGS: dict[str, tuple[Any, str, str]] = {
    "negative": (str, "--negative", "What is not to be heard."),
    "seed": (int, "--seed", "The same seed gives the same sound. Default: 0."),
    "window_s": (float, "--window", "Seconds generated at once, 1 to 8 (default). With 2, a live delay is under 3 s."),
    "steps": (int, "--steps", "Of the sampler."),
    "sampler": (str, "--sampler", "dpm-solver++ (default) or ddim."),
    "guidance": (str, "--guidance", "double or compositional."),
    "weight": (float, "--weight", "How hard the video and the prompt steer."),
    "negative_weight": (float, "--negative-weight", "How hard the negative prompt does."),
    "video_weight": (float, "--video-weight", "How hard the video does. It chooses compositional guidance."),
    "alignment_weight": (float, "--alignment-weight", "How hard the alignment classifier does."),
    "vocoder": (str, "--vocoder", "mel-inverter, griffin-lim or gla-grad."),
    "unconditional": (str, "--unconditional", "For diff-foley: zeros (default) or embedded."),
}


def with_sound_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `settings` into one option a setting. It is None if none of them is given."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _SETTINGS if (value := arguments.pop(name)) is not None}
        command(**arguments, settings=SoundSettings(**given) if given else None)

    options = inspect.signature(command).parameters
    settings = [
        options["settings"].replace(name=name, annotation=Annotated[kind | None, typer.Option(flag, help=about)])
        for name, (kind, flag, about) in _SETTINGS.items()
    ]
    return taking(run, [each for name in options for each in (settings if name == "settings" else [options[name]])])


def model_captioner(model: str | None, prompt: str | None, *, wait: bool, sound: bool = True) -> ModelCaptioner | None:
    if model is None:
        return None
    if not sound:
        raise SemlinkError("--captioner is for sound. Add --sound.")
    if prompt and prompt.strip():
        raise SemlinkError("--captioner writes the text for a video that has no --prompt. Give only one of them.")
    with Status() as status:
        status.update("Loading the captioner")
        return ModelCaptioner(model, wait=wait)


def refined(prompt: str | None, model: str | None) -> str | None:
    if model is None:
        return prompt
    if not (prompt and prompt.strip()):
        raise SemlinkError("--refine rewords a prompt. Give --prompt too.")
    with needs_extra("train", "--refine"):
        from ...models.sound.refiner import refine
    try:
        prompt = refine(prompt, model)
    except (OSError, ValueError) as error:
        raise SemlinkError(f"Cannot load Flan-T5 from {model}. Give --refine a hub name or a folder.") from error
    say(f"Refined the prompt to: {prompt}")
    return prompt
