"""Paraphrasing captions, so that the networks answer to what a prompt means and not to one wording of it."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ....runtime.sound.text.prompts import words_of

_LEXICON = json.loads((Path(__file__).parent / "wordings.json").read_text("utf-8"))
_SOUNDS: dict[str, dict[str, list[str]]] = {
    name: {part: text.split(", ") for part, text in parts.items()} for name, parts in _LEXICON["sounds"].items()
}
_MATERIALS: dict[str, list[str]] = {name: text.split(", ") for name, text in _LEXICON["materials"].items()}
_OPENINGS, _QUALITIES, _SETTINGS, _STICKS, _STRIKES = (
    _LEXICON[name].split(", ") for name in ("openings", "qualities", "settings", "sticks", "strikes")
)
_BLOWS, _MOST_CLASSES = "drumstick hitting things", 64
STRUCK = "struck "
"""A caption of this and a material stands for a drumstick on that material."""
SUDDEN_SOUNDS: list[str] = _LEXICON["sudden"].split(", ")
"""The captions of sounds that a video's events may set off. All others go on whatever the pictures do."""


def known_words() -> list[str]:
    """Every word that a paraphrase may add to a caption."""
    phrases = [phrase for parts in _SOUNDS.values() for part in parts.values() for phrase in part]
    phrases += [phrase for material in _MATERIALS.values() for phrase in material]
    return sorted(set(words_of(" ".join([*phrases, *_OPENINGS, *_QUALITIES, *_SETTINGS, *_STICKS, *_STRIKES]))))


def paraphrase(caption: str, generator: np.random.Generator) -> str:
    """The name of a sound that the lexicon knows is reworded whole. Other captions only gain and lose a few words."""

    def pick(phrases: Sequence[str], chance: float = 1.0) -> str:
        return phrases[int(generator.integers(len(phrases)))] if generator.random() < chance else ""

    if parts := _SOUNDS.get(caption):
        source, action, name = pick(parts["sources"]), pick(parts["actions"]), pick(parts["names"])
        core = pick([f"{source} {action}"] * 3 + [name, name, f"{name} {action}"])
    elif caption.startswith(STRUCK):
        material = caption.removeprefix(STRUCK)
        core = f"{pick(_STICKS, 0.7)} {pick(_STRIKES)} {pick(_MATERIALS.get(material, [material]), 0.8)}"
    else:
        words = caption.split()
        core = " ".join(word for word in words if len(words) < 5 or generator.random() > 0.1)
    return " ".join(f"{pick(_OPENINGS, 0.5)} {pick(_QUALITIES, 0.4)} {core} {pick(_SETTINGS, 0.5)}".split())


def wording_of_no_sound(generator: np.random.Generator) -> str:
    return paraphrase(_SETTINGS[generator.integers(len(_SETTINGS))], generator)


def known_sounds(captions: Iterable[str]) -> dict[str, list[str]]:
    """The classes among clips' captions, each with some wordings. Captions in free text are no list of classes."""
    sounds: dict[str, list[str]] = {}
    for caption in sorted(set(filter(None, captions))):
        if caption.startswith(STRUCK):
            material = caption.removeprefix(STRUCK)
            blows = sounds.setdefault(_BLOWS, [*_STICKS, *_STRIKES])
            blows.append(f"hitting {_MATERIALS.get(material, [material])[0]}")
        else:
            sounds[caption] = _SOUNDS[caption]["names"] if caption in _SOUNDS else []
    return sounds if len(sounds) <= _MOST_CLASSES else {}
