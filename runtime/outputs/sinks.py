"""Choosing outputs by their names, and feeding them all as one. Nothing is touched until the first frame."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from ...common.addresses import printable_address, split_url
from ...common.errors import SemlinkError, needs_extra
from ...common.files import has_room
from ...common.output_rule import Claim, OutputRule, full_disk_named
from ..support.clock import OutputClock
from ..support.events import Warnings, log_event
from ..support.ros_node import ROS_SCHEME
from ..values.frames import MAX_CAMERAS, ReceivedFrame
from .files import FOLDER, LINES, MCAP, VIDEO, VIDEO_ALONE, WAV, FileKind
from .sink import Contents, Sink
from .streams.sinks import STANDARD_LINES, STANDARD_VIDEO, is_stream, open_stream_sink, takes_lines
from .video import VIDEO_FORMATS, check_chroma

Out = str | os.PathLike[str]

CAMERA = "{camera}"
RETRY_S = 1.0
_ROOM_BYTES = 2**20
"""A new file is begun only with so much room, or a full disk would be strewn with stubs."""
MOST_CAMERAS = 4 * MAX_CAMERAS
"""A transmitter may come back with other names, but not without end."""
FILE_KINDS = dict.fromkeys(VIDEO_FORMATS, VIDEO) | {".mcap": MCAP, ".jsonl": LINES, ".wav": WAV}
_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)([a-z][a-z\d]{1,4}|3g[p2]|26[456]|sigmf.*)", re.IGNORECASE)
"""What reads as a kind of file, unlike the ends of `run.2`, `take.v2` and `ratio0.5`."""
_log = logging.getLogger(__name__)


@contextmanager
def open_sink(
    out: Out | Sequence[Out],
    *,
    sound: bool = False,
    objects: bool = False,
    chroma: int = 420,
    rule: OutputRule | None = None,
) -> Iterator["Outputs"]:
    """One sink for one output, several or none. `rule.written` gets the names that are really used."""
    # Files are closed first, since a stalled consumer takes seconds to give up on.
    with ExitStack() as streams, ExitStack() as files:
        yield Outputs(_names(out), Contents(sound, objects, check_chroma(chroma)), rule or OutputRule(), files, streams)


class Outputs:
    """It takes the frames of every camera. In a live run, a file that fails costs only its own frames."""

    def __init__(
        self, names: Sequence[str], contents: Contents, rule: OutputRule, files: ExitStack, streams: ExitStack
    ) -> None:
        self._names, self._contents, self._rule = names, contents, rule
        self._closing_files, self._closing_streams, self._warnings = files, streams, Warnings()
        self._files: list[_File] = []
        self._places: dict[str | Path, Sink] = {}
        """Each destination, and what writes there."""
        self._cameras: dict[str, list[Sink]] = {}
        self._numbers: dict[str, tuple[int, int]] = {}
        """By camera: its latest frame's number, and how much that was raised."""
        self._unwritten = 0
        self._latest: list[Sink] = []
        self._unnamed = self._planned("")
        """Planned now, so that a mistake in a name is found before any frame comes."""

    @property
    def unwritten_frames(self) -> int:
        """Those that at least one file lacks."""
        return max([self._unwritten, *(file.unwritten for file in self._files)])

    @property
    def is_failing(self) -> bool:
        return any(file.is_failing for file in self._files)

    def frame(self, frame: ReceivedFrame) -> bool:
        """Return whether any output took it."""
        if frame.camera not in self._cameras and not self._add(frame.camera):
            self._unwritten += 1
            return False
        # Frames keep their own numbers, but go on upwards when a restarted transmitter counts from 0 again.
        last, offset = self._numbers.get(frame.camera, (-1, 0))
        number = max(frame.number + offset, last + 1)
        self._numbers[frame.camera] = number, number - frame.number
        self._latest, frame = self._cameras[frame.camera], replace(frame, number=number)
        missed = [sink.frame(frame) is False for sink in self._latest]
        self._unwritten += any(missed)
        return not all(missed)

    def sound(self, samples: NDArray[np.float32], time_s: float, camera: str = "") -> None:
        for sink in self._cameras.get(camera, ()):
            sink.sound(samples, time_s)

    def statistics(self, report: Callable[[], Mapping[str, object]]) -> None:
        for sink in self._latest:
            sink.statistics(report)

    def _add(self, camera: str) -> bool:
        try:
            if len(self._cameras) == MOST_CAMERAS:
                raise SemlinkError(f"Frames have come from over {MOST_CAMERAS} cameras. The rest are not written.")
            self._cameras[camera] = [Sink(lambda frame: False)]
            self._cameras[camera] = self._planned(camera) if camera else self._unnamed
        except SemlinkError as error:
            if not self._rule.live:
                raise
            self._warnings("unwritten", str(error))
        return camera in self._cameras

    def _planned(self, camera: str) -> list[Sink]:
        names = [_for_camera(name, camera, self._contents) for name in self._names]
        places = list(map(_place, names))
        sinks = []
        for given, name, place in zip(self._names, names, list(places), strict=True):
            if not is_stream(name):
                path, kind = Path(name), _file_kind(name, self._contents)
                others = [part.resolve() for part in kind.parts(path, self._contents) if part != path]
                # Two videos of one stem would both write the objects beside them.
                if kind is VIDEO and set(others) & set(places):
                    kind, others = VIDEO_ALONE, []
                places += others
                self._files.append(file := _File(path, kind, self._contents, self._rule, self._warnings))
                if not (camera and self._rule.live):
                    file.check()
                sinks.append(self._closing_files.enter_context(file))
            elif place not in self._places:
                opening = open_stream_sink(name, self._contents, live=self._rule.live)
                sinks.append(self._places.setdefault(place, self._closing_streams.enter_context(opening)))
            elif takes_lines(name) or not any(self._places[place] in own for own in self._cameras.values()):
                sinks.append(self._places[place])
            else:
                shown = printable_address(given)
                _log.warning("%s shows one camera, and so not %s. Put %s in its name.", shown, camera, CAMERA)
            if len(set(places)) < len(places):
                raise SemlinkError("Two outputs would go to the same place. Give each once.")
        return sinks


def uses_standard_output(out: Out | Sequence[Out]) -> bool:
    """If so, nothing else may be printed there."""
    return any(name in (STANDARD_VIDEO, STANDARD_LINES) for name in _names(out))


def _names(out: Out | Sequence[Out]) -> list[str]:
    return [os.fspath(each) for each in ([out] if isinstance(out, str | os.PathLike) else out)]


def named_for(name: Out, camera: str) -> str:
    return os.fspath(name).replace(CAMERA, camera or "camera")


def _place(name: str) -> str | Path:
    return STANDARD_VIDEO if uses_standard_output(name) else name if is_stream(name) else Path(name).resolve()


def _for_camera(name: str, camera: str, contents: Contents) -> str:
    """A rig's cameras share no file: where a name does not say where the camera's goes, it goes last."""
    if split_url(name)[0] == ROS_SCHEME and (camera := camera.replace("-", "_")) and CAMERA not in name:
        return f"{name.rstrip('/')}/{camera}"
    if CAMERA in name:
        return named_for(name, camera)
    if camera and split_url(name)[0] == "rtsp":
        url = urlsplit(name)
        return url._replace(path=f"{url.path.rstrip('/')}/{camera}").geturl()
    if not camera or is_stream(name):
        return name
    path = Path(name)
    if _file_kind(name, contents) is FOLDER:
        return f"{path / camera}{os.sep}"
    return str(path.with_suffix(f".{camera}{path.suffix}"))


def _file_kind(name: str, contents: Contents) -> FileKind:
    path = Path(name)
    kind = FOLDER if path.is_dir() or name.endswith(os.sep) else FILE_KINDS.get(path.suffix.lower(), FOLDER)
    is_folder = path.is_dir() or not (path.exists() or (_FILE_SUFFIX.fullmatch(path.suffix) and name[-1] != os.sep))
    if not name or (kind is FOLDER and not is_folder):
        raise SemlinkError(
            f"Cannot write to {name or 'an empty name'}. Give a file that ends in {', '.join(FILE_KINDS)}, "
            "or a folder. If a new folder's name has a dot, end it with a slash."
        )
    if kind is MCAP:
        with needs_extra("ros", "An .mcap output"):
            import foxglove  # noqa: F401
    if kind is LINES and not contents.objects:
        raise SemlinkError(f"{path} would hold objects alone. Give --boxes.")
    if kind is WAV and not contents.sound:
        raise SemlinkError(f"{path} would hold sound alone. Give --sound.")
    return kind


class _File:
    """It opens with its first frame. After a live run's failure it goes on, or begins a new file once there is room."""

    def __init__(self, path: Path, kind: FileKind, contents: Contents, rule: OutputRule, warn: Warnings) -> None:
        self.unwritten, self.is_failing = 0, False
        self._path, self._kind, self._contents, self._rule, self._warn = path, kind, contents, rule, warn
        self._has_begun = False
        self._sink: Sink | None = None
        self._open, self._retry_s = ExitStack(), -math.inf
        self._clock, self._frames, self._began_s = OutputClock(), 0, 0.0
        """The open file's frames, and how long after the run's first its own first came."""

    def check(self) -> None:
        self._claimed(self._rule)

    def __enter__(self) -> Sink:
        return Sink(self._frame, self._sound, lambda report: self._sink and self._do(lambda to: to.statistics(report)))

    def __exit__(self, *error: Any) -> None:
        try:
            self._open.__exit__(*error)
        except Exception as failure:
            if error[1] or not self._rule.live:
                raise
            self._failed(failure)

    def _frame(self, frame: ReceivedFrame) -> bool:
        self._clock.tick(frame.time_s)
        if is_written := self._do(lambda sink: sink.frame(frame)):
            self._frames, self.is_failing = self._frames + 1, False
        self.unwritten += not is_written
        return is_written

    def _sound(self, samples: NDArray[np.float32], time_s: float) -> None:
        if self._sink and time_s >= self._began_s:
            self._do(lambda sink: sink.sound(samples, time_s - self._began_s))

    def _do(self, write: Callable[[Sink], object]) -> bool:
        try:
            # Each names its own full disk, or the error would be put down to whichever output closes first.
            with full_disk_named(self._path):
                if sink := self._sink or self._opened():
                    write(sink)
        except Exception as error:  # FFmpeg's errors, the system's and our own share no narrower base.
            if not self._rule.live:
                raise
            if not (self._sink and self._kind.resumes and not self._contents.sound):
                # Closing after a failed write is likely to fail too, and has nothing to add.
                with suppress(Exception):
                    self._open.__exit__(type(error), error, None)
                self._sink = None
            self._failed(error)
            return False
        return sink is not None

    def _opened(self) -> Sink | None:
        if self.is_failing:
            if time.monotonic() < self._retry_s:
                return None
            self._retry_s = time.monotonic() + RETRY_S
            if not has_room(self._path, _ROOM_BYTES):
                return None
        # What this run has written so far is not for replacing.
        claim = self._claimed(replace(self._rule, overwrite=False) if self._has_begun else self._rule)
        self._has_begun = True
        self._frames, self._began_s = 0, self._clock.last_s
        self._open.callback(self._count_if_empty, claim)
        self._open.enter_context(claim)
        self._sink = self._open.enter_context(self._kind.open(claim.place, self._contents))
        log_event(logging.INFO, "writing", f"Writing {claim.place}.", path=str(claim.place))
        return self._sink

    def _count_if_empty(self, claim: Claim) -> None:
        """A video holds its first pictures back, so their loss is known late."""
        self.unwritten += self._frames * claim.is_empty

    def _failed(self, error: Exception) -> None:
        self.is_failing, self._retry_s = True, time.monotonic() + RETRY_S
        cause = str(error) if isinstance(error, SemlinkError) else f"Cannot write {self._path}: {error}."
        self._warn("unwritten", cause)

    def _claimed(self, rule: OutputRule) -> Claim:
        def parts(*, written: bool) -> Callable[[Path], list[Path]]:
            return lambda at: [part for part, has in self._kind.parts(at, self._contents).items() if has == written]

        return rule.claim(self._path, parts(written=True), leftovers=parts(written=False), folder=self._kind is FOLDER)
