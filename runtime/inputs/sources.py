"""Stereo pairs from folders, videos, still images, bags and cameras."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..values.frames import StereoPair, check_fps
from .calibration.files import KITTI_COLOUR, RigFiles
from .calibration.rectifier import Rectifier
from .cameras.addresses import Feed, live_feed
from .cameras.live import Cameras
from .cameras.ros import RosRig
from .filters import Packing
from .finishing import Finisher, RigFinder, Taken, untagged_look
from .names import Paths, exists, one_or_two, split_settings, without_setting
from .stored import Settings, open_stored

_LAYOUTS = {"side-by-side": Packing("side by side"), "stacked": Packing("stacked")}
_LOOKED_AT_FRAMES = (0, 300, 10)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Pairs that can be played any number of times."""

    play: Callable[[], Iterator[StereoPair]]
    fps: float
    frames: int | None
    """None where the length is not known beforehand."""
    mono: bool = False
    """Whether it is one camera alone, so that each pair's `right` is its `left`."""
    report: Callable[[], dict[str, Any]] = dict
    """What became of its frames."""
    _closed: threading.Event = field(default_factory=threading.Event, init=False)
    live: ClassVar[bool] = False

    def __iter__(self) -> Iterator[StereoPair]:
        return itertools.takewhile(lambda _: not self._closed.is_set(), self.play())

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def dropped(self) -> int:
        """The pairs that a newer one replaced before they were read. Files drop none."""
        return self.report().get("dropped", 0)

    def looped(self) -> Iterator[StereoPair]:
        """Play for ever, with numbers and a clock that run on."""
        start_s, first_number = 0.0, 0
        while not self._closed.is_set():
            time_s, number = start_s, first_number
            for pair in self:
                time_s, number = start_s + (pair.time_s or 0.0), first_number + (pair.number or 0)
                time_ns = None if pair.time_ns is None else pair.time_ns + round(1e9 * start_s)
                yield replace(pair, time_s=time_s, number=number, time_ns=time_ns)
            start_s, first_number = time_s + 1 / self.fps, number + 1

    def close(self) -> None:
        """End every iteration, even one that is waiting for a camera. Any thread may call it."""
        self._closed.set()


@dataclass(frozen=True, kw_only=True)
class LiveSource(Source):
    """Each pair is the newest that has not been read. Its cameras run until it is closed."""

    on_close: Callable[[], None]
    live: ClassVar[bool] = True

    def __next__(self) -> StereoPair:
        return next(iter(self))

    def looped(self) -> Iterator[StereoPair]:
        """Itself, so that whoever reads it still sees that it is live."""
        return self

    def close(self) -> None:
        super().close()
        self.on_close()


def open_source(
    paths: Paths, fps: float | None = None, *, calib: Paths | None = None, mono: bool = False, insecure: bool = False
) -> Source:
    """Open a bag, a stereo folder, video, image or camera, or a left and a right folder, video, image or camera.

    `fps` replaces a file's own times, and is the most that is taken from a camera. Images without times play at 10.
    `calib` is one calibration file or two, in place of a data set's own, or "none". It rectifies raw views.
    `mono` takes one camera alone, and yields pairs whose `right` is their `left`. So does a source that looks it.
    `insecure` accepts any certificate from every https:// or rtsps:// camera, as `?certificate=any` does from one.
    """
    given = one_or_two(paths, "A source")
    if mono and len(given) == 2:
        raise SemlinkError("--mono is for one camera alone. Give one source.")
    if fps is not None:
        check_fps(fps)
    calibs = [Path(path) for path in one_or_two(calib, "A calibration")] if calib else []
    given[0], layout = without_setting(given[0], "layout")
    if layout is not None and (layout not in _LAYOUTS or len(given) == 2):
        raise SemlinkError(f"layout is for one source with both views, and is {' or '.join(_LAYOUTS)}; got {layout!r}.")
    wanted = _Wanted(fps, mono, calibs, _LAYOUTS.get(layout or ""))
    feeds = [feed for name in given if (feed := live_feed(name, insecure))]
    if len(feeds) == len(given):
        if len(given) > len(set(given)):
            raise SemlinkError(f"{feeds[0].name} is given twice. For a side-by-side camera, give it once.")
        return _live_source(feeds, wanted)
    if feeds:
        raise SemlinkError("One view is a camera and the other is not. Give two cameras, or two files or folders.")
    files = list(map(split_settings, given))
    for name, (path, _) in zip(given, files, strict=True):
        if not exists(path):
            advice = f" A camera is /dev/video{name} or csi://{name}." * (len(name) == 1 and name.isdecimal())
            raise SemlinkError(f"There is no folder, video or image at {printable_address(name)}.{advice}")
    return _stored_source(files, wanted)


@dataclass(frozen=True)
class _Wanted:
    fps: float | None
    mono: bool
    calibs: Sequence[Path]
    layout: Packing | None
    in_doubt: bool = False

    def judged(self, pictures: int, frames: Callable[[], Iterator[Taken]]) -> "_Wanted":
        """Where neither the user nor the source says whether its one picture is a pair, its first frames must."""
        look = None if self.mono or self.layout or pictures == 2 else untagged_look(frames())
        return replace(self, mono=self.mono or look == "one", in_doubt=look == "blank")

    def named_rig(self, numbers: Sequence[int] | None = None) -> RigFinder | None:
        if list(map(str, self.calibs)) in ([], ["none"]):
            return None
        return RigFiles(self.calibs, numbers or KITTI_COLOUR[: 1 if self.mono else 2]).checked()

    def finisher(self, own: RigFinder | None, numbers: Sequence[int] | None = None, fixed: str = "") -> Finisher:
        rectifier = Rectifier(found=not self.calibs, why_not_scaled=fixed)
        find_rig = self.named_rig(numbers) if self.calibs else own
        return Finisher(self.mono, find_rig, rectifier, self.layout, in_doubt=self.in_doubt)


def _live_source(feeds: Sequence[Feed], wanted: _Wanted) -> Source:
    if len(feeds) == 2 and feeds[0].name == feeds[1].name:
        # Two streams of one host differ only in what is not printed.
        feeds = [replace(feeds[0], name=f"{feeds[0].name} (left)"), replace(feeds[1], name=f"{feeds[1].name} (right)")]
    wanted.named_rig(KITTI_COLOUR[: len(feeds)])  # A wrong file is refused before any camera is waited for.
    cameras = Cameras(feeds, wanted.fps)
    try:
        wanted = wanted.judged(len(feeds), cameras.glimpses)
        in_ros = [feed.ros for feed in feeds if feed.ros]
        own = RosRig(in_ros) if len(in_ros) == (1 if wanted.mono else 2) else None
        finisher = wanted.finisher(own, fixed=max(feed.why_not_scaled for feed in feeds))
    except BaseException:
        cameras.close()
        raise

    def play() -> Iterator[StereoPair]:
        return (finisher.pair(taken, taken.time_s or 0.0) for taken in cameras)

    return LiveSource(play, cameras.fps, None, wanted.mono, cameras.tally.report, on_close=cameras.close)


def _stored_source(files: Sequence[tuple[Path, Settings]], asked: _Wanted) -> Source:
    stored = open_stored(files, asked.mono)
    asked.named_rig(stored.numbers or KITTI_COLOUR[: stored.pictures])  # A wrong file is refused before any decoding.
    wanted = asked.judged(stored.pictures, lambda: itertools.islice(stored.read(), *_LOOKED_AT_FRAMES))
    if wanted.mono != asked.mono:
        stored = open_stored(files, True)
    finisher, fps = wanted.finisher(stored.find_rig, stored.numbers), wanted.fps or stored.fps
    if stored.with_sound:
        _log.warning("Only the pictures of %s are used. Its sound track is left out.", stored.with_sound)

    def play() -> Iterator[StereoPair]:
        first_s = None
        for count, taken in enumerate(stored.read()):
            if wanted.fps or taken.time_s is None:
                taken = replace(taken, time_s=count / fps, time_ns=None)
            time_s = taken.time_s or 0.0
            first_s = time_s if first_s is None else first_s
            yield finisher.pair(taken, time_s - first_s)
        if first_s is None:
            raise SemlinkError(f"{files[0][0]} holds no frames.")

    return Source(play, fps, stored.frames, wanted.mono, stored.tally.report)
