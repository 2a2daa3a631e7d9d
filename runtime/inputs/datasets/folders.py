"""Finding the views in a folder of images and pairing them by name."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from ....common.errors import SemlinkError
from ..images import IMAGE_SUFFIXES

VIEW_FOLDERS = (
    ("image_2", "image_3"),
    ("image_02", "image_03"),
    ("left", "right"),
    ("cam0", "cam1"),
    ("image_0", "image_1"),
    ("image_00", "image_01"),
    ("image_left", "image_right"),
    ("image_lcam_front", "image_rcam_front"),
    ("leftimg8bit", "rightimg8bit"),
    ("leftimg8bit_sequence", "rightimg8bit_sequence"),
    ("left-image-half-size", "right-image-half-size"),
    ("left-image-full-size", "right-image-full-size"),
    ("train-left-image", "train-right-image"),
)
VIEW_NAMES = frozenset(name for names in VIEW_FOLDERS for name in names)
_IMAGE_FOLDERS = ("data", "data_rect")
_DEEPEST_DRIVE, _MOST_SEARCHED, _MOST_LISTED = 2, 200, 8
_SECONDS, _NUMBERS = re.compile(r"([^0-9]*)([0-9]+\.[0-9]+)([^0-9]*)"), re.compile(r"([0-9]+)")
_CAMERA_NUMBER = re.compile(r"(?<![a-z])cam(?:era)?[-_]?[0-9]{1,2}(?![0-9])", re.IGNORECASE)
_MONO_ADVICE = "To transmit one camera alone, add --mono."
_VIEW_WORDS = re.compile(r"left|right|(?<![a-z])[lr](?:cam)?(?![a-z])")

NameKey = tuple[str | int | Decimal, ...]


class View(NamedTuple):
    """One camera's images. They are listed once, and as text, since a folder may hold hundreds of thousands."""

    folder: Path
    names: dict[NameKey, str]
    """In playing order."""
    beside: dict[str, Path]
    """The camera's other files, by their names in lower case."""


def subfolder(folder: Path, name: str) -> Path | None:
    """Return the subfolder with this name in any letter case."""
    return next((path for path in _named(folder, name) if path.is_dir()), None)


def file_in(folder: Path, name: str) -> Path | None:
    """Return the file with this name in any letter case. The folder may be one above ours, and closed to us."""
    with suppress(PermissionError):
        return next((path for path in _named(folder, name) if path.is_file()), None)
    return None


def camera_folder(folder: Path) -> Path:
    """The folder that has the camera's name, which may be above `data`, a sequence, or a split and a town.

    By its full path, so that `.` has a name and a parent. Links are not followed: its neighbours are the link's.
    """
    folder = Path(os.path.normpath(folder.absolute()))
    if folder.name.lower() in _IMAGE_FOLDERS:
        return folder.parent
    above = (each for each in folder.parents[:2] if each.name.lower() in VIEW_NAMES)
    named = next((each for each in above if folder.name.isdecimal() or "left" != each.name.lower() != "right"), folder)
    return folder if folder.name.lower() in VIEW_NAMES else named


def name_key(path: Path | str) -> NameKey:
    """Reduce a name to what its partner shares with it, in a form that sorts 2 before 10, and 9.15 before 9.2."""
    stem = path.stem if isinstance(path, Path) else path.rpartition(".")[0] or path
    if stem.isascii() and stem.isdecimal():
        return "", int(stem), ""
    stem = _VIEW_WORDS.sub("", stem.lower())
    if seconds := _SECONDS.fullmatch(stem):
        return seconds[1], Decimal(seconds[2]), seconds[3]
    parts: list[Any] = _NUMBERS.split(stem)
    parts[1::2] = map(int, parts[1::2])
    return tuple(parts)


def files_by_frame(folder: Path, suffixes: Collection[str]) -> dict[NameKey, Path]:
    """Return the files of these kinds in playing order."""
    return {key: folder / name for key, name in _by_frame(folder, _of_kind(_names(folder), suffixes)).items()}


def read_view(folder: Path) -> View:
    """KITTI raw and EuRoC keep the images one level down in `data`, others in a folder a sequence or a town."""
    listed = _names(folder)
    images = _of_kind(listed, IMAGE_SUFFIXES)
    others = {name.lower(): folder / name for name in sorted(set(listed).difference(images))}
    inner = [others[name] for name in _IMAGE_FOLDERS if name in others and others[name].is_dir()][:1]
    if not inner and not images:
        inner = [path for name, path in others.items() if name[0] != "." and path.is_dir()]
        if camera_folder(folder).name.lower() not in VIEW_NAMES:
            inner = [path for path in inner if path.name.isdecimal()]
    if len(inner) > 1:
        raise SemlinkError(
            f"{folder} holds {len(inner)} sequences, from {inner[0].name} to {inner[-1].name}. "
            f"Give one as a folder for each view, such as {inner[0]} and its partner."
        )
    if inner:
        return View(*(within := read_view(inner[0]))[:2], others | within.beside)
    if not (camera := camera_folder(folder)).samefile(folder):
        others = {name.lower(): camera / name for name in _names(camera)}
    if not images:
        raise SemlinkError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return View(folder, _by_frame(folder, images), others)


def list_images(folder: Path) -> dict[NameKey, Path]:
    """Return a view's images in playing order."""
    view = read_view(folder)
    return {key: view.folder / name for key, name in view.names.items()}


def stereo_root(folder: Path) -> Path:
    """The folder itself or, where that is the top of a data set, its one split or drive."""
    level = [folder]
    for _ in range(_DEEPEST_DRIVE + 1):
        inner = [Path(each) for top in level for each in os.scandir(top) if each.is_dir() and os.access(each, os.R_OK)]
        drives = sorted({path.parent for path in inner if path.name.lower() in {"mav0", *VIEW_NAMES}})
        if len(drives) > 1:
            listed = ", ".join(map(str, drives[:_MOST_LISTED])) + ", ..." * (len(drives) > _MOST_LISTED)
            raise SemlinkError(f"{folder} holds {len(drives)} stereo folders. Give one of them: {listed}")
        if drives:
            return drives[0]
        level = inner[:_MOST_SEARCHED]
    return folder


def view_folders(folder: Path) -> tuple[Path, Path | None]:
    """Return the left view's folder, and the right view's if there is one."""
    if not folder.is_dir():
        raise SemlinkError(f"{folder} is not a folder.")
    folder = subfolder(folder, "mav0") or folder  # EuRoC's extra level.
    for left_name, right_name in _layouts(folder):
        left, right = subfolder(folder, left_name), subfolder(folder, right_name)
        if left:
            return left, right
        if right:
            raise SemlinkError(f"{folder} has {right.name} but no left view. Add the folder {left_name}.")
    raise SemlinkError(
        f"{folder} is not a stereo folder. It needs the subfolders left and right, or the layout of a data set such "
        f"as KITTI. Otherwise give the left and the right folder as two sources. {_MONO_ADVICE}"
    )


def paired_names(left: View, right: View) -> list[tuple[str, str]]:
    """Pair by name, never by position: one missing file would shift every later pair."""
    names = [left.names, right.names]
    if names[0].keys().isdisjoint(names[1]):
        # The names may hold the camera's number, which nothing else tells from a frame's.
        plain = [{name_key(_CAMERA_NUMBER.sub("", name)): name for name in each.values()} for each in names]
        names = plain if list(map(len, plain)) == list(map(len, names)) else names
    for own, view, other, side in ((0, left, right, "right"), (1, right, left, "left")):
        if lone := next((view.folder / name for key, name in names[own].items() if key not in names[1 - own]), None):
            raise SemlinkError(f"{lone} has no {side} view of the same name in {other.folder}. Add it, or remove both.")
    return [(name, names[1][key]) for key, name in names[0].items()]


def one_view_folder(folder: Path) -> Path:
    """Return the left view of a stereo layout, or else the right one, or else the folder itself."""
    names = _names(folder)
    if _of_kind(names, IMAGE_SUFFIXES) and VIEW_NAMES.isdisjoint(map(str.lower, names)):
        return folder
    root = stereo_root(folder)
    inner = subfolder(root, "mav0") or root
    return next(filter(None, (subfolder(inner, pair[side]) for side in (0, 1) for pair in _layouts(inner))), folder)


def scene_images(folder: Path) -> list[Path]:
    """The two views of a scene as Middlebury and ETH3D keep it, or nothing."""
    views = [path for name in ("im0.png", "im1.png") if (path := file_in(folder, name))]
    return views if len(views) == 2 and not file_in(folder, "im2.png") else []


def stereo_folders(folder: Path) -> list[Path]:
    left, right = view_folders(folder)
    if right is None:
        right_name = dict(VIEW_FOLDERS)[left.name.lower()]
        raise SemlinkError(f"{folder} has {left.name} but no right view. Add the folder {right_name}. {_MONO_ADVICE}")
    return [left, right]


def stereo_paths(folder: Path) -> list[tuple[Path, Path]]:
    """Return the (left, right) image files of a KITTI, EuRoC or left/right folder."""
    left, right = map(read_view, stereo_folders(folder))
    return [(left.folder / one, right.folder / other) for one, other in paired_names(left, right)]


def _layouts(folder: Path) -> Sequence[tuple[str, str]]:
    """In KITTI-360, cameras 2 and 3 are fisheyes that look to the sides."""
    return [("image_00", "image_01")] if (folder / "image_00" / "data_rect").is_dir() else VIEW_FOLDERS


def _names(folder: Path) -> list[str]:
    return os.listdir(folder)  # noqa: PTH208 (Making a Path of each takes twenty times as long.)


def _named(folder: Path, name: str) -> list[Path]:
    return sorted(folder / each for each in _names(folder) if each.lower() == name)


def _of_kind(names: Iterable[str], suffixes: Collection[str]) -> list[str]:
    endings = tuple(suffixes)
    return [name for name in names if name.lower().endswith(endings) and name[0] != "."]


def _by_frame(folder: Path, names: Iterable[str]) -> dict[NameKey, str]:
    files: dict[NameKey, str] = {}
    for name in sorted(names):
        if (twin := files.setdefault(name_key(name), name)) != name:
            raise SemlinkError(f"{folder / twin} and {name} name the same frame. Remove or rename one of them.")
    return dict(sorted(files.items()))
