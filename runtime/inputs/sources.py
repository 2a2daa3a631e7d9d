"""Stereo pairs from folders, videos, still images, bags and cameras."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..values.frames import StereoPair, check_fps
from .calibration.files import KITTI_COLOUR, RigFiles
from .cameras.addresses import Feed, live_feed
from .cameras.live import Cameras
from .finishing import Finisher, Taken
from .names import Paths, exists, one_or_two, split_settings
from .pairing import Tally
from .stored import Stored, open_stored

SourcePaths = Paths


@dataclass(frozen=True)
class Source:
    """Pairs that can be played any number of times."""

    play: Callable[[], Iterator[StereoPair]]
    fps: float
    frames: int | None
    """None where the length is not known beforehand."""
    mono: bool = False
    """Whether it is one camera alone, so that each pair's `right` is its `left`."""
    tally: Tally = field(default_factory=Tally)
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
        return self.tally.dropped

    def looped(self) -> Iterator[StereoPair]:
        """Play for ever, with a clock that runs on."""
        start_s = time_s = 0.0
        while not self._closed.is_set():
            for pair in self:
                time_s = start_s + (pair.time_s or 0.0)
                yield replace(pair, time_s=time_s)
            start_s = time_s + 1 / self.fps

    def report(self) -> dict[str, object]:
        return self.tally.report()

    def close(self) -> None:
        """End every iteration, even one that is waiting for a camera. Any thread may call it."""
        self._closed.set()


@dataclass(frozen=True, kw_only=True)
class LiveSource(Source):
    """Each pair is the newest that has not been read. Its cameras run until it is closed."""

    cameras: Cameras
    live: ClassVar[bool] = True

    def __next__(self) -> StereoPair:
        return next(iter(self))

    def looped(self) -> Iterator[StereoPair]:
        """Itself, so that whoever reads it still sees that it is live."""
        return self

    def close(self) -> None:
        super().close()
        self.cameras.close()


def open_source(
    paths: SourcePaths,
    fps: float | None = None,
    *,
    calib: Paths | None = None,
    mono: bool = False,
    insecure: bool = False,
) -> Source:
    """Open a bag, a stereo folder, video, image or camera, or a left and a right folder, video, image or camera.

    `fps` replaces a file's own times, and is the most that is taken from a camera. Images without times play at 10.
    `calib` is one calibration file or two, in place of a data set's own. Raw views are rectified with it.
    `mono` takes one camera alone, and yields pairs whose `right` is their `left`.
    `insecure` accepts any certificate from an https:// or rtsps:// camera.
    """
    given = one_or_two(paths, "A source")
    if mono and len(given) == 2:
        raise SemlinkError("--mono is for one camera alone. Give one source.")
    if fps is not None:
        check_fps(fps)
    calibs = [Path(path) for path in one_or_two(calib, "A calibration")] if calib else []

    def finisher(stored: Stored | None = None) -> Finisher:
        if not calibs:
            return Finisher(mono, stored.find_rig if stored else None, found=True)
        numbers = (stored.numbers if stored else None) or KITTI_COLOUR[: 1 if mono else 2]
        return Finisher(mono, RigFiles(calibs, numbers).checked())

    feeds = [feed for name in given if (feed := live_feed(name, insecure))]
    if len(feeds) == len(given):
        if len(given) > len(set(given)):
            raise SemlinkError(f"{feeds[0].name} is given twice. For a side-by-side camera, give it once.")
        return _live_source(feeds, fps, finisher())
    if feeds:
        raise SemlinkError("One view is a camera and the other is not. Give two cameras, or two files or folders.")
    files = list(map(split_settings, given))
    for name, (path, _) in zip(given, files, strict=True):
        if not exists(path):
            advice = f" A camera is /dev/video{name} or csi://{name}." * (len(name) == 1 and name.isdecimal())
            raise SemlinkError(f"There is no folder, video or image at {printable_address(name)}.{advice}")
    stored = open_stored(files, mono)
    return _stored_source(stored, files[0][0], fps, finisher(stored))


def _live_source(feeds: Sequence[Feed], fps: float | None, finisher: Finisher) -> Source:
    if len(feeds) == 2 and feeds[0].name == feeds[1].name:
        # Two streams of one host differ only in what is not printed.
        feeds = [
            replace(feed, name=f"{feed.name} ({side})") for feed, side in zip(feeds, ("left", "right"), strict=True)
        ]
    cameras, names = Cameras(feeds, fps), [feed.name for feed in feeds]
    return LiveSource(
        lambda: (finisher.pair(Taken(images, names, time_s, cameras.packing), time_s) for images, time_s in cameras),
        cameras.fps,
        None,
        finisher.mono,
        cameras.tally,
        cameras=cameras,
    )


def _stored_source(stored: Stored, name: Path, fps: float | None, finisher: Finisher) -> Source:
    rate = fps or stored.fps

    def play() -> Iterator[StereoPair]:
        number, first_s = -1, 0.0
        for number, taken in enumerate(stored.read()):
            time_s = number / rate if fps or taken.time_s is None else taken.time_s
            first_s = first_s if number else time_s
            yield finisher.pair(taken, time_s - first_s)
        if number < 0:
            raise SemlinkError(f"{name} holds no frames.")

    return Source(play, rate, stored.frames, finisher.mono, stored.tally)
