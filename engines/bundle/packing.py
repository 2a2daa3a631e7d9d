"""Cutting a bundle down to what one machine needs, and writing a bundle's folder without harming what is there."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from ...common.errors import SemlinkError
from ...common.files import scratch_folder, staged
from ..stages import Side
from .bundle import (
    ENTROPY_TABLES,
    LEVELS_TABLE,
    MANIFEST,
    OBJECTS_FOLDER,
    RADIO_FOLDER,
    REFERENCE_TENSORS,
    SOUND_FOLDER,
    TOKENIZER,
    VOCABULARY,
    Bundle,
    Files,
    GraphKind,
    Manifest,
    array_bytes,
    data_file,
    graph_file,
    is_sound_folder,
    part_in,
)
from .objects_bundle import ObjectsBundle, ObjectsManifest
from .radio_bundle import RadioBundle, RadioManifest
from .sound_bundle import SoundBundle, SoundManifest

_INNER_FOLDERS = {SoundManifest: SOUND_FOLDER, RadioManifest: RADIO_FOLDER, ObjectsManifest: OBJECTS_FOLDER}
"""Each is named after its part."""


def pack_sides(bundle: Bundle, sides: Sequence[Side], out: Path) -> Path:
    """Write one part of a bundle, cut down to these sides, into the bundle folder `out`."""
    stages = bundle.stages(*sides)
    check_packing(bundle, sides, out)
    tables = [ENTROPY_TABLES, LEVELS_TABLE, *((VOCABULARY, TOKENIZER) if "receiver" in sides else ())]
    files: dict[str, bytes | Path] = {name: bundle.read(name) for name in tables if name in bundle.manifest.files}
    reference = bundle.arrays(REFERENCE_TENSORS)
    tensors = [name for stage in stages.values() for name in stage.input_names + stage.output_names]
    files[REFERENCE_TENSORS] = array_bytes({name: reference[name] for name in tensors})
    with scratch_folder(out) as scratch:
        for stage, kind in ((stage, kind) for stage in stages for kind in get_args(GraphKind)):
            if graph_file(stage, kind) in bundle.manifest.files:
                # Whole, since the checkpoint that it may refer to stays behind.
                files[graph_file(stage, kind)] = bundle.graph(stage, kind)
            if (name := data_file(stage, kind)) in bundle.manifest.files:
                files[name] = shutil.copyfile(bundle.checked_path(name), scratch / f"{stage}-{kind}")
        write_bundle(out, bundle.manifest.model_copy(update={"sides": list(sides), "files": {}}), files)
    return out


def check_packing(bundle: Bundle, sides: Sequence[Side], out: Path) -> None:
    earlier = replaceable_part(out, bundle.manifest)
    if earlier and earlier.manifest.sides != list(sides):
        raise SemlinkError(f"{out} holds a bundle with other sides. Choose another folder with --out.")
    if earlier and earlier.folder.resolve() == bundle.folder.resolve():
        raise SemlinkError(f"{out} is the bundle itself. Choose another folder with --out.")


def replaceable_bundle(out: Path, weights_id: str) -> Bundle | None:
    """Return the link's bundle at `out`, or None if the place is free. Refuse anything whose loss would matter."""
    earlier = _earlier(Bundle, out)
    if earlier and earlier.manifest.weights_id != weights_id:
        raise SemlinkError(f"{out} holds other weights, which recordings made with them need. Choose another folder.")
    return earlier


def replaceable_part(out: Path, manifest: Manifest) -> Bundle | None:
    """Likewise, for the part that `manifest` describes. Of sound, recordings need only the video encoder."""
    if isinstance(manifest, RadioManifest):
        return _replaceable_radio(out, manifest)
    if isinstance(manifest, ObjectsManifest):
        _earlier(Bundle, out)
        has_detector = (out / OBJECTS_FOLDER / MANIFEST).exists()
        return ObjectsBundle.open(out) if has_detector else _earlier(Bundle, out / OBJECTS_FOLDER)
    if not isinstance(manifest, SoundManifest):
        return replaceable_bundle(out, manifest.weights_id)
    if is_sound_folder(out):
        raise SemlinkError(f"{out} is the sound of a bundle. Give the folder that holds it.")
    _earlier(Bundle, out)
    earlier = _earlier(SoundBundle, out / SOUND_FOLDER)
    if earlier and earlier.features_id != int(manifest.features_id, 16):
        raise SemlinkError(
            f"{earlier.folder} holds another video encoder, which the sound of recordings made with it needs. "
            "Choose another folder, or delete that one."
        )
    return earlier


def _replaceable_radio(out: Path, manifest: RadioManifest) -> Bundle | None:
    replaceable_bundle(out, manifest.link_id)
    if not (out / RADIO_FOLDER / MANIFEST).exists():
        return _earlier(Bundle, out / RADIO_FOLDER)
    if (earlier := RadioBundle.open(out)).manifest.weights_id != manifest.weights_id:
        raise SemlinkError(
            f"{earlier.folder} holds another channel codec, which symbols recorded with it need. "
            "Choose another folder, or delete that one."
        )
    return earlier


def _earlier(part: type[Bundle], folder: Path) -> Bundle | None:
    if (folder / MANIFEST).exists():
        if (earlier := part.open(folder)).is_shipped:
            raise SemlinkError("The shipped bundle is not to be changed. Choose another folder.")
        return earlier
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not (is_free or any(part_in(folder / inner) == inner for inner in _INNER_FOLDERS.values())):
        raise SemlinkError(f"{folder} exists, and is not a bundle. Choose a new or empty folder.")
    return None


def write_bundle(out: Path, manifest: Manifest, files: Files) -> None:
    """Write the part that `manifest` describes into the bundle folder `out`, and leave the others alone."""
    earlier = replaceable_part(out, manifest)
    folder = out / _INNER_FOLDERS.get(type(manifest), "")
    if folder.is_dir() and any(folder.iterdir()):
        Bundle(folder, manifest).write(files)
    else:
        with staged(folder) as scratch:
            Bundle(scratch, manifest).write(files)
    if earlier:
        earlier.delete(earlier.manifest.files.keys() - files.keys())
