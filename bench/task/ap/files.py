"""Pairing a folder of labels with a folder of predictions."""

import logging
from pathlib import Path

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ....common.progress import tracked
from ....runtime.inputs.datasets.folders import NameKey, subfolder
from ....runtime.inputs.datasets.labels import label_files, read_labels
from .precision import Objects

MAX_OBJECTS = 2000
"""In one file. Matching grows with the product of labels and predictions."""
_log = logging.getLogger(__name__)


def paired_files(
    labels: Path, predictions: Path, *, missing: str = "refuse", in_order: bool = False
) -> list[tuple[Path, Path | None]]:
    """`missing` says what a frame with no file of predictions is: `empty`, one to `skip`, or a cause to `refuse`."""
    truth, found = _files_in(labels), _files_in(predictions)
    if in_order:
        if len(truth) != len(found):
            raise SemlinkError(
                f"{labels} has {counted(len(truth), 'file')} and {predictions} has {len(found)}, so they do not pair "
                "in order."
            )
        return list(zip(truth.values(), found.values(), strict=True))
    if strays := [path for key, path in found.items() if key not in truth]:
        advice = " To pair renumbered frames, as `receive` writes them, add --in-order." * (len(truth) == len(found))
        raise SemlinkError(
            f"{strays[0]} has no label file of the same name in {labels}. An empty file means no objects.{advice}"
        )
    if missing == "refuse" and (unanswered := [path for key, path in truth.items() if key not in found]):
        raise SemlinkError(
            f"{predictions} has no file for {len(unanswered)} of {counted(len(truth), 'frame')}, first {unanswered[0]}."
            " Add --missing empty if nothing was found in them, or --missing skip if they are not part of the test."
        )
    return [(path, found.get(key)) for key, path in truth.items() if key in found or missing == "empty"]


def read_frames(files: list[tuple[Path, Path | None]]) -> list[tuple[Objects, Objects]]:
    frames: list[tuple[Objects, Objects]] = []
    scored, unscored, scored_labels = None, None, None
    for label_path, path in tracked("Reading", files):
        labels, found = _read(label_path), _read(path) if path else []
        frames.append((labels, found))
        if labels and labels[0].score is not None:
            scored_labels = scored_labels or label_path
        if found and found[0].score is None:
            unscored = unscored or path
        elif found:
            scored = scored or path
    if unscored and scored:
        raise SemlinkError(
            f"{unscored} has no scores, though {scored.name} has. Add one to each line, as a 16th field."
        )
    if unscored and scored_labels:
        raise SemlinkError(f"{scored_labels} has scores and {unscored} has none. Swap --labels and --predictions.")
    if unscored:
        _log.warning("The predictions have no scores, as a 16th field, so all count as equally sure.")
    if others := sorted({each.kind for frame in frames for own in frame for each in own if not each.is_kitti_kind}):
        _log.warning("KITTI's benchmark has no type %s, so those lines are passed over.", ", ".join(others[:10]))
    return frames


def _read(path: Path) -> Objects:
    if len(objects := read_labels(path)) > MAX_OBJECTS:
        raise SemlinkError(f"{path} has {len(objects)} objects, and the limit is {MAX_OBJECTS}. Keep the surest.")
    return objects


def _files_in(folder: Path) -> dict[NameKey, Path]:
    """A data set keeps them in `label_2`, and a submission to KITTI in `data`."""
    if not folder.is_dir():
        raise SemlinkError(f"{folder} is not a folder. Give one with a KITTI .txt file for each frame.")
    if not (files := label_files(subfolder(folder, "label_2") or subfolder(folder, "data") or folder)):
        raise SemlinkError(f"{folder} holds no .txt files. Each frame needs one, which is empty if it has no objects.")
    return files
