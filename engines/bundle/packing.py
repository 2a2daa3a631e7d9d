"""Cutting a bundle down to what one machine needs, and writing a bundle's folder without harming what is there."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from ...common.errors import SemlinkError
from ...common.files import scratch_folder, staged
from ..parts.part import Manifest
from ..parts.table import PARTS
from ..stages import GraphKind, Side
from .bundle import REFERENCE_TENSORS, Bundle, Files, array_bytes, check_is_outer, data_file, graph_file, parts_in


def pack_sides(bundle: Bundle, sides: Sequence[Side], out: Path) -> Path:
    """Write one part of a bundle, cut down to these sides, into the bundle folder `out`."""
    stages = bundle.stages(*sides)
    _check_packing(bundle, sides, out)
    tables = [name for name, readers in bundle.part.tables.items() if set(readers) & set(sides)]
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


def _check_packing(bundle: Bundle, sides: Sequence[Side], out: Path) -> None:
    earlier = replaceable_part(out, bundle.manifest)
    if earlier and earlier.manifest.sides != list(sides):
        raise SemlinkError(f"{out} holds a bundle with other sides. Choose another folder with --out.")
    if earlier and earlier.folder.resolve() == bundle.folder.resolve():
        raise SemlinkError(f"{out} is the bundle itself. Choose another folder with --out.")


def replaceable_part(out: Path, manifest: Manifest) -> Bundle | None:
    """Return what `manifest`'s part would replace at `out`, if anything. Refuse anything whose loss would matter."""
    part = PARTS[manifest.part]
    check_is_outer(out)
    held = {each: Bundle.open(out, each) for each in parts_in(out) if each.is_outer or each is part}
    for folder in (out, out / part.folder):
        if folder.exists() and not parts_in(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise SemlinkError(f"{folder} exists, and is not a bundle. Choose a new or empty folder.")
    for each, earlier in held.items():
        if earlier.is_shipped:
            raise SemlinkError("The shipped bundle is not to be changed. Choose another folder.")
        if each.stream_weights:
            field, weights = each.stream_weights
            wanted_id = getattr(manifest, field) if each is part else manifest.link_id
            if wanted_id not in (None, getattr(earlier.manifest, field)):
                raise SemlinkError(
                    f"{earlier.folder} holds {weights}, which recordings made with it need. Choose another folder."
                )
    # A lodger's files are the outer part's to delete.
    return held[part] if part in held and not held[part].is_lodger else None


def write_bundle(out: Path, manifest: Manifest, files: Files) -> None:
    """Write the part that `manifest` describes into the bundle folder `out`, and leave the others alone."""
    earlier = replaceable_part(out, manifest)
    folder = out / PARTS[manifest.part].folder
    if folder.is_dir() and any(folder.iterdir()):
        Bundle(folder, manifest).write(files)
    else:
        with staged(folder) as scratch:
            Bundle(scratch, manifest).write(files)
    if earlier:
        earlier.delete(earlier.manifest.files.keys() - files.keys())
