"""From a user's footage and a few words to a calibrated detector."""

import copy
import hashlib
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...calibration.calibrate import calibrate
from ...common.errors import SemlinkError
from ...common.output_rule import Claim, OutputRule
from ...common.progress import progress, tracked
from ...engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from ...engines.parts.detector import DETECTOR, USUAL_INPUT_PIXELS
from ...export.bundling import export_detector
from ...models.checkpoint import Checkpoint, read_checkpoints
from ...models.detector import CELL_PX
from ...models.general_detector import GeneralDetector
from ...runtime.detection.classes import label_of
from ...runtime.detection.detector import open_detector, shrunk
from ...runtime.values.frames import StereoPair, box_mask
from ..data import PHOTOGRAPHS, photograph
from ..detector.labels import UNSURE, Example
from ..detector.mosaics import picture_of
from ..detector.phases import detector_phase, started_detector
from ..detector.scores import Agreement, in_pixels
from ..loop import Run, optimise, planned_steps, seconds_a_step, training_device
from .frames import labelled_frames, varied_frames
from .sheet import Shown, sheet_of
from .words import TEACHER, WordTeacher, labels_from, sure_scores

MOST_CLASSES = 32
_LEAST_FRAMES, _LEAST_STEPS = 5, 20
_CALIBRATION_FRAMES, _SHOWN_OF_EACH, _SCORED_FRAMES = 16, 6, 64
_LEAST_SURE_SCORE, _SURE_SHARE = 0.35, 0.8


@dataclass(frozen=True)
class Lesson:
    footage: Sequence[Path]
    words: Sequence[str] = ()
    labels: Path | None = None
    """The user's own boxes, in place of the teacher's. `words` then choose among their classes."""
    minutes: float = 4.0
    """Of learning. Labelling and export come on top."""
    frames: int = 48
    """How many the teacher labels."""
    from_backbone: bool = False
    """Whether to start without the shipped detector, and so free of its data's terms."""
    teacher: str = TEACHER
    min_score: float | None = None
    seed: int = 0
    mono: bool = False


def teach(lesson: Lesson, out: Path, *, device: str = "auto", overwrite: bool = False) -> dict[str, Any]:
    """Write the detector, its checkpoint and a sheet of pictures into `out`, and return how it did on unseen frames."""
    words = _checked_words(lesson)
    rule, chosen = OutputRule(overwrite=overwrite, inputs=[*lesson.footage, lesson.labels]), training_device(device)
    weights, sheet = rule.claim(out / "detector.safetensors"), rule.claim(out / "sheet.jpg")
    if (out / DETECTOR.folder).exists() and not (weights.path.exists() or overwrite):
        raise SemlinkError(f"{out} has a detector that `teach` did not make. Choose another --out, or add --overwrite.")
    examples, words, sure = _examples(lesson, words, chosen, cache := out / "labels.resume")
    seen, unseen = _split(examples)
    _learn(lesson, words, seen, weights, chosen)
    bundle = export_detector(read_checkpoints([weights.place]), out)
    views = [picture_of(each) for each in _spread(seen, _CALIBRATION_FRAMES)]
    calibrate(bundle, [StereoPair(view, view) for view in views])
    with closing(open_detector(out)) as student, sheet:
        agreement = Agreement(student)
        for each in tracked("Checking", unseen):
            agreement.add(picture_of(each), each.boxes)
        shown = [
            Shown(image := picture_of(each), in_pixels(each.boxes, image), student.start(image)()[0], part is seen)
            for part in (unseen, seen)
            for each in _spread(part, _SHOWN_OF_EACH)
        ]
        sheet_of(shown).save(sheet.place, quality=88)
    shutil.rmtree(cache, ignore_errors=True)
    counts = Counter(box.name for each in examples for box in each.boxes)
    return {
        "detector": out,
        "sheet": sheet.place,
        "precision": student.runner.precision,
        "frames": len(seen),
        "boxes": {word: counts[word] for word in words},
        "teacher_scores": sure,
        "unseen": agreement.report(),
    }


def _checked_words(lesson: Lesson) -> list[str]:
    words = list(dict.fromkeys(" ".join(word.split()) for word in lesson.words))
    if not (words or lesson.labels):
        raise SemlinkError('Say what to look for, as in --find "forklift", or give your own --labels.')
    for word in words:
        if not word or word == UNSURE or "," in word or label_of(word) != word:
            raise SemlinkError(f"{word!r} cannot name a class. Give each thing one short --find, with no comma.")
    return words


def _examples(
    lesson: Lesson, words: list[str], device: torch.device, cache: Path
) -> tuple[list[Example], list[str], dict[str, float]]:
    """Also the classes, and the teacher's threshold for each."""
    if lesson.labels is None:
        images = varied_frames(lesson.footage, lesson.frames, mono=lesson.mono)
        _check_counts(len(images), len(words))
        candidates = WordTeacher(words, lesson.teacher, device, cache).candidates(images)
        sure = sure_scores(words, candidates, lesson.min_score)
        examples = [Example(image, labels_from(own, sure)) for image, own in zip(images, candidates, strict=True)]
    else:
        examples, sure = labelled_frames(lesson.footage, lesson.labels, mono=lesson.mono), {}
    present = sorted({box.name for each in examples for box in each.boxes} - {UNSURE})
    words = words or present
    if missing := [repr(word) for word in words if word not in present]:
        raise SemlinkError(f"No box is labelled {' or '.join(missing)}. The labels are: {', '.join(present)}.")
    _check_counts(len(examples), len(words))
    kept = {*words, UNSURE}
    return [replace(each, boxes=[box for box in each.boxes if box.name in kept]) for each in examples], words, sure


def _check_counts(frames: int, classes: int) -> None:
    if frames < _LEAST_FRAMES:
        raise SemlinkError(f"Teaching needs {_LEAST_FRAMES} different frames or more, and this footage has {frames}.")
    if not 1 <= classes <= MOST_CLASSES:
        raise SemlinkError(f"A detector is taught 1 to {MOST_CLASSES} classes; got {classes}. Choose with --find.")


def _split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Those to learn from, and a fifth to check on. These go in twos, since a frame's neighbours are much like it."""
    unseen = [each for number, each in enumerate(examples) if number % 10 in (4, 5)]
    seen = [each for each in examples if each not in unseen]
    learnt = {box.name for each in seen for box in each.boxes} | {UNSURE}
    rare = [each for each in unseen if any(box.name not in learnt for box in each.boxes)]
    return seen + rare, [each for each in unseen if each not in rare]


def _spread(examples: Sequence[Example], count: int) -> list[Example]:
    return [examples[index] for index in np.linspace(0, len(examples) - 1, min(count, len(examples)), dtype=int)]


def _learn(lesson: Lesson, words: list[str], seen: list[Example], weights: Claim, device: torch.device) -> None:
    digest = hashlib.sha256(repr([each.boxes for each in seen]).encode()).hexdigest()[:16]
    recipe: dict[str, Any] = {"classes": words, "labels": digest, "minutes": lesson.minutes, "seed": lesson.seed}
    recipe["teacher"] = None if lesson.labels else Path(lesson.teacher).name
    start = Checkpoint() if lesson.from_backbone else read_checkpoints([SHIPPED_BUNDLE / DETECTOR.folder / CHECKPOINT])
    recipe["init"] = start.recipes
    torch.manual_seed(lesson.seed)
    detector = started_detector(words, start)
    # Other scenes keep it from marking whatever the footage never showed.
    sets = [seen, [Example(photograph(name), []) for name in PHOTOGRAPHS]]
    run = Run(lesson.seed, weights, recipe, lambda _, done, total, loss: progress("Learning", done, total))
    progress("Timing a step")
    if (steps := planned_steps(run)) is None:
        step_s = seconds_a_step(trial := copy.deepcopy(detector), detector_phase(trial, sets, 1, device))
        steps = max(_LEAST_STEPS, round(60 * lesson.minutes / step_s))
    optimise(detector, [detector_phase(detector, sets, steps, device)], run)
    learnt = {"steps": steps, "sure_score": _sure_score(detector, seen, device)}
    run.finish(Checkpoint(detector.state_dict(prefix="detector."), {"detector": recipe | learnt}))


@torch.no_grad()
def _sure_score(detector: GeneralDetector, examples: Sequence[Example], device: torch.device) -> float:
    """A little under what nearly all of its own objects score. It has seen few other scenes, and errs faintly there."""
    peaks = []
    for each in _spread(examples, _SCORED_FRAMES):
        images, factor = shrunk(picture := picture_of(each), input_pixels=USUAL_INPUT_PIXELS)
        scores = detector(torch.from_numpy(images).to(device))[0][0].amax(-1).cpu().numpy()
        rows, columns = scores.shape
        for box in in_pixels(each.boxes, picture):
            if box.label != UNSURE:
                peaks.append(scores[box_mask([box], rows, columns, round(CELL_PX * factor)) > 0].max(initial=0))
    return round(max(_LEAST_SURE_SCORE, _SURE_SHARE * float(np.percentile(peaks or [0], 10))), 2)
