"""Finding the views in a folder of images and pairing them by name."""

import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from ....common.errors import SemlinkError
from ..images import IMAGE_SUFFIXES

VIEW_FOLDERS = (
    ("image_2", "image_3"),
    ("image_02", "image_03"),
    ("left", "right"),
    ("cam0", "cam1"),
    ("image_0", "image_1"),
    ("image_00", "image_01"),
)
_MONO_ADVICE = "To transmit one camera alone, add --mono."
_VIEW_WORDS = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")

NameKey = tuple[str | int | Decimal, ...]


def subfolder(folder: Path, name: str) -> Path | None:
    """Return the subfolder with this name in any letter case."""
    return next((path for path in sorted(folder.iterdir()) if path.is_dir() and path.name.lower() == name), None)


def file_in(folder: Path, name: str) -> Path | None:
    """Return the file with this name in any letter case. The folder may be one above ours, and closed to us."""
    with suppress(PermissionError):
        return next((path for path in folder.iterdir() if path.name.lower() == name and path.is_file()), None)
    return None


def name_key(path: Path) -> NameKey:
    """Reduce a name to what its partner shares with it, in a form that sorts 2 before 10, and 9.15 before 9.2."""
    stem = _VIEW_WORDS.sub("", path.stem.lower())
    if seconds := re.fullmatch(r"([^0-9]*)([0-9]+\.[0-9]+)([^0-9]*)", stem):
        return seconds[1], Decimal(seconds[2]), seconds[3]
    parts = re.split(r"([0-9]+)", stem)
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def files_by_frame(folder: Path, suffixes: Collection[str]) -> dict[NameKey, Path]:
    """Return the files of these kinds in playing order."""
    files: dict[NameKey, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in suffixes and not path.name.startswith("."):
            twin = files.setdefault(name_key(path), path)
            if twin != path:
                raise SemlinkError(f"{twin} and {path.name} name the same frame. Remove or rename one of them.")
    return dict(sorted(files.items()))


def list_images(folder: Path) -> dict[NameKey, Path]:
    """Return a view's images in playing order. KITTI raw and EuRoC keep them one level down, in `data`."""
    images = files_by_frame(subfolder(folder, "data") or folder, IMAGE_SUFFIXES)
    if not images:
        raise SemlinkError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return images


def view_folders(folder: Path) -> tuple[Path, Path | None]:
    """Return the left view's folder, and the right view's if there is one."""
    if not folder.is_dir():
        raise SemlinkError(f"{folder} is not a folder.")
    folder = subfolder(folder, "mav0") or folder  # EuRoC's extra level.
    for left_name, right_name in VIEW_FOLDERS:
        left, right = subfolder(folder, left_name), subfolder(folder, right_name)
        if left:
            return left, right
        if right:
            raise SemlinkError(f"{folder} has {right.name} but no left view. Add the folder {left_name}.")
    layouts = ", or ".join(" and ".join(names) for names in VIEW_FOLDERS)
    raise SemlinkError(f"{folder} is not a stereo folder. It needs the subfolders {layouts}. {_MONO_ADVICE}")


def pair_folders(left_folder: Path, right_folder: Path) -> list[tuple[Path, Path]]:
    """Pair by name, never by position: one missing file would shift every later pair."""
    left, right = list_images(left_folder), list_images(right_folder)
    for present, other, side, folder in ((left, right, "right", right_folder), (right, left, "left", left_folder)):
        for key, path in present.items():
            if key not in other:
                raise SemlinkError(f"{path} has no {side} view of the same name in {folder}. Add it, or remove both.")
    return [(path, right[key]) for key, path in left.items()]


def one_view_folder(folder: Path) -> Path:
    """Return the left view of a stereo layout, or else the right one, or else the folder itself."""
    inner = subfolder(folder, "mav0") or folder
    return next(filter(None, (subfolder(inner, names[side]) for side in (0, 1) for names in VIEW_FOLDERS)), folder)


def stereo_folders(folder: Path) -> list[Path]:
    left, right = view_folders(folder)
    if right is None:
        right_name = dict(VIEW_FOLDERS)[left.name.lower()]
        raise SemlinkError(f"{folder} has {left.name} but no right view. Add the folder {right_name}. {_MONO_ADVICE}")
    return [left, right]


def stereo_paths(folder: Path) -> list[tuple[Path, Path]]:
    """Return the (left, right) image files of a KITTI, EuRoC or left/right folder."""
    return pair_folders(*stereo_folders(folder))
