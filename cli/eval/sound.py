"""`eval sound`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ...common.errors import needs_extra
from ...engines.parts.sound import SOUND
from ...runtime import SoundSettings
from .. import options
from ..console import figure, provenance, ran_on, show, show_json, show_table
from ..foley import Generating

_HEADINGS = {
    "both": ("Prompt with video", "Onset F1, labels", "Rise at events, dB", "Named", "Named, real clips"),
    "vocoders": ("Vocoder", "STFT distance", "Log-mel error, dB", "Fréchet distance", "Seconds for 8 s"),
    "speed": ("8 s of sound on", "Seconds in all", "After the video encoder", "Of that, in networks"),
}


def sound(
    data: Annotated[list[Path] | None, Option(help="A folder of clips, or one with a val folder. Repeatable.")] = None,
    only: Annotated[list[str] | None, Option(help="text, video, both, vocoders or speed. Repeatable.")] = None,
    picture: Annotated[Path, Option("--out", help="Where the spectrograms go.")] = Path("sound.png"),
    per_class: Annotated[int, Option(min=1, max=100, help="The clips to generate for each class.")] = 8,
    judge: Annotated[Path | None, Option(help="From `semlink train judge`. Default: the shipped one.")] = None,
    *,
    generating: Generating,
    overwrite: options.Overwrite = False,
    running: options.Running,
) -> None:
    """Score generated sound against real clips. It draws their spectrograms side by side."""
    with needs_extra("eval,export", "Scoring sound"):
        from ...bench.sound.evaluate import evaluate_sound
    settings, opened = generating.settings() or SoundSettings(), running.open(SOUND)
    report = evaluate_sound(opened, settings, data or [], only or [], judge, per_class, picture, overwrite=overwrite)
    show_json({**provenance(opened), **report})
    scored: dict[str, Any] = {name: report[name] for name in ("text", "video") if name in report}
    if scored:
        scores = "inception_score", "frechet_distance", "kl"
        _table(("Generated from", "IS", "Fréchet distance", "KL"), scored, scores)
    if text := report.get("text"):
        show(
            f"The judge names {text['named_generated']:.1%} of {text['clips']} generated clips, "
            f"{text['named_real']:.1%} of as many real ones, and {text['named_all_real']:.1%} of all "
            f"{text['all_real_clips']} real ones."
        )
        if "chance_with_negative" in text:
            before, after = text["chance_without_negative"], text["chance_with_negative"]
            show(f"A negative prompt takes the chance of its class from {before:.1%} to {after:.1%}.")
    if "video" in report:
        _table(("Sound", "Onset F1, labels", "Onset F1, real sound", "Alignment accuracy"), report["video"]["timing"])
        show("Alignment accuracy comes from the bundle's own classifier, which also guides generation.")
    for name in filter(report.get, _HEADINGS):
        _table(_HEADINGS[name], report[name])
    show(f"Run on {ran_on(opened)}, and judged by {report['evaluator']}. {report['note']}")
    if "picture" in report:
        show(f"Wrote {report['picture']}.")


def _table(headings: tuple[str, ...], rows: dict[str, dict[str, Any]], keys: tuple[str, ...] = ()) -> None:
    lines = [(name.replace("_", " "), *(figure(row[key]) for key in keys or row)) for name, row in rows.items()]
    show_table(headings, lines)
