"""A rig's file, and opening the cameras that it lists."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import TypeAdapter, ValidationError

from ...common.errors import SemlinkError
from ..inputs.cameras.addresses import live_feed
from ..inputs.cameras.live import CameraError
from ..inputs.names import exists
from ..inputs.sources import LiveSource, Source, open_source
from ..rig import Rig, check_shared_bitrate
from ..steering.settings import CAMERA_SETTINGS, parse_number
from ..support.yaml_file import YamlFile, is_nothing
from ..values.frames import DEFAULT_FPS, MAX_CAMERAS, StereoPair, check_camera_name, check_fps

_KEYS = ("source", "calib", "mono", "fps", "detector", *CAMERA_SETTINGS, "name")
_LONGEST_LIST = 256
_DEVICES = ("/dev/", "csi://")
_RETRY_S = 2.0
_log = logging.getLogger(__name__)


class ListedCamera(NamedTuple):
    settings: dict[str, Any]
    nodes: dict[str, yaml.Node]
    entry: yaml.Node


def read_rig(file: YamlFile) -> list[ListedCamera]:
    cameras, names, feeds = [], set[str](), set[str]()
    for entry, nodes in file.entries(_KEYS, MAX_CAMERAS):
        settings = {}
        for key, node in nodes.items():
            if not is_nothing(node):
                with file.blamed(node):
                    settings[key] = _checked(file, key, _plain(node))
        for key in {"name", "source"} - settings.keys():
            raise file.error(entry, f"this camera has no {key}.")
        if (name := settings["name"].lower()) in names:
            raise file.error(nodes["name"], f"two cameras are named {settings['name']!r}.")
        if feeds & (own := {each.partition("?")[0] for each in settings["source"] if each.startswith(_DEVICES)}):
            raise file.error(nodes["source"], "an earlier camera has this device already.")
        names, feeds = names | {name}, feeds | own
        cameras.append(ListedCamera(settings, nodes, entry))
    return cameras


def open_rig(
    path: str | os.PathLike[str],
    *,
    bitrate: float | str | None,
    defaults: dict[str, Any] | None = None,
    **shared: Any,
) -> tuple[Rig, dict[str, Source]]:
    """Return the rig that a file lists, and each camera's source, which is to be closed. `shared` is for `Rig`.

    A live camera that cannot be read is tried until it can. `defaults` are for settings that the file leaves out.
    """
    check_shared_bitrate(bitrate, 1)
    file, rig, sources = YamlFile(Path(path), "camera", "docs/rigs.md"), Rig(bitrate=bitrate, **shared), {}
    cameras = [each._replace(settings=(defaults or {}) | each.settings) for each in read_rig(file)]
    with ThreadPoolExecutor(len(cameras)) as threads:
        openings = [threads.submit(_opened, each.settings) for each in cameras]
    with ExitStack() as opened:
        for opening in (each for each in openings if not each.exception()):
            opened.enter_context(opening.result())
        for camera, opening in zip(cameras, openings, strict=True):
            with file.blamed(camera.nodes["source"]):
                sources[camera.settings["name"]] = source = opening.result()
            own = {key: value for key, value in camera.settings.items() if key not in ("source", "calib")}
            with file.blamed(camera.entry):
                own.update(fps=source.fps, mono=source.mono)
                rig.add(**own)
        opened.pop_all()
    return rig, sources


class _Returning:
    """A live camera that is opened again whenever it fails. Its numbers run on."""

    def __init__(self, name: str, opening: Callable[[], Source]) -> None:
        self._name, self._opening, self._closed, self._is_failing = name, opening, threading.Event(), False
        self.source: Source | None = None
        try:
            self.source = opening()
        except CameraError as error:
            self._failed(error)

    def pairs(self) -> Iterator[StereoPair]:
        number = 0
        while not self._closed.is_set():
            try:
                self.source, first = self.source or self._opening(), number
                with self.source as source:
                    for pair in () if self._closed.is_set() else source:
                        number, self._is_failing = max(number, first + (pair.number or 0)) + 1, False
                        yield replace(pair, number=number - 1)
                return
            except SemlinkError as error:
                self._failed(error)
                self._closed.wait(_RETRY_S)

    def report(self) -> dict[str, object]:
        return source.report() if (source := self.source) else {}

    def close(self) -> None:
        self._closed.set()
        if source := self.source:
            source.close()

    def _failed(self, error: SemlinkError) -> None:
        if not self._is_failing:
            _log.warning("The camera %s has failed, and is tried until it is back. %s", self._name, error)
        self.source, self._is_failing = None, True


def _opened(settings: dict[str, Any]) -> Source:
    fps, mono, name = settings.get("fps"), settings.get("mono", False), settings["name"]
    opening = partial(open_source, settings["source"], fps, calib=settings.get("calib"), mono=mono)
    if not all(live_feed(each) for each in settings["source"]):
        return opening()
    camera = _Returning(name, opening)
    fps, mono = (camera.source.fps, camera.source.mono) if camera.source else (fps or DEFAULT_FPS, mono)
    return LiveSource(camera.pairs, fps, None, mono, camera.report, on_close=camera.close)


def _plain(node: yaml.Node, depth: int = 0) -> Any:
    """As text, lists and mappings."""
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if depth > 1 or len(node.value) > _LONGEST_LIST:
        raise SemlinkError("this list is too long, or too deep.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(each, depth + 1) for each in node.value]
    if len(mapping := {str(_plain(key, 2)): _plain(value, 2) for key, value in node.value}) < len(node.value):
        raise SemlinkError("a name is given twice.")
    return mapping


def _checked(file: YamlFile, key: str, value: Any) -> Any:
    if key in ("source", "calib"):
        names = [value] if isinstance(value, str) else value
        if not (isinstance(names, list) and len(names) in (1, 2) and all(isinstance(each, str) for each in names)):
            raise SemlinkError(f"{key} is one name, or two in brackets: [LEFT, RIGHT].")
        if key == "calib" and names == ["none"]:
            return "none"
        return [each if live_feed(each) else _path(file, each) for each in names]
    if key == "regions" and not (isinstance(value, list) and all(isinstance(r, list) or "," in r for r in value)):
        value = [value]
    if key in ("regions", "classes", "size"):
        return CAMERA_SETTINGS[key](value)
    if not isinstance(value, str):
        raise SemlinkError(f"{key} takes one value.")
    if key in ("mono", "paused"):
        try:
            return TypeAdapter(bool).validate_python(value)
        except ValidationError:
            raise SemlinkError(f"{key} must be true or false; got {value!r:.80}.") from None
    if key == "fps":
        check_fps(fps if (fps := parse_number(value)) > 0 else value)  # type: ignore[arg-type]
        return fps
    if key == "detector":
        return _path(file, value) if value.lower().endswith(".onnx") or exists(str(file.beside(value))) else value
    return check_camera_name(value) if key == "name" else CAMERA_SETTINGS[key](value)


def _path(file: YamlFile, name: str) -> str:
    if not name.isprintable() or "\\" in name or not name:
        raise SemlinkError(f"{name!r:.80} is not a path. Write / between folders.")
    return name if "://" in name or name.isdecimal() else str(file.beside(name))
