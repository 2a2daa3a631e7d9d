"""The one rule for what an output may replace, which every writer follows.

- A live run replaces nothing. It writes in place, under a dated name if its own is taken.
- A run from a file replaces only what semlink made from a file and nobody has edited, once the new output is whole.
- `overwrite` lets either replace anything but the run's own input, and what a running process writes.
- What was written before an error stays, and the message says where.
"""

import errno
import fcntl
import itertools
import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

from .errors import SemlinkError
from .receipts import files_of, is_remakeable, note_live, note_remakeable

Names = Callable[[Path], Sequence[Path]]
"""From the name that an output goes by, to the files and the folders of files that it consists of."""

_PARTIAL = "partial"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputRule:
    """How one run may write."""

    live: bool = False
    """Whether what it writes could not be made again."""
    overwrite: bool = False
    inputs: Sequence[str | os.PathLike[str] | None] = ()
    """The files and folders that it reads. Anything else here, such as a URL, is passed over."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Set if the run was ended early. Its outputs are then not whole."""
    written: dict[Path, Path] = field(default_factory=dict)
    """From each name that was asked for to the one that really holds the output."""

    def claim(
        self,
        path: Path,
        parts: Names = lambda path: [path],
        *,
        leftovers: Names = lambda path: [],
        folder: bool = False,
    ) -> "Claim":
        """Refuse now what may not be written, and touch nothing.

        `leftovers` are parts that another run of this kind may have left, and that this one does not write.
        """
        return Claim(self, path, parts, leftovers, folder)

    @contextmanager
    def file(self, path: Path) -> Iterator[Path]:
        """Yield the place to write a lone file at."""
        with self.claim(path) as claim:
            yield claim.place


class Claim:
    """One output. Enter it, and write at `place`."""

    def __init__(self, rule: OutputRule, path: Path, parts: Names, leftovers: Names, is_folder: bool) -> None:
        self._rule, self.path, self._parts, self._leftovers, self._is_folder = rule, path, parts, leftovers, is_folder
        self._held = ExitStack()
        self.is_empty = True
        """Whether it was left with nothing written."""
        check_writable(path)
        for part in () if is_folder else parts(path):
            if part.is_dir():
                raise SemlinkError(f"Cannot write to {part}: it exists, and is not a file. Choose another name.")
        if not rule.live:
            with self._locked() as is_idle:
                if not is_idle:
                    raise SemlinkError(f"{path} is being written by a running process. Choose another name.")
        if refusal := self._refusal():
            raise SemlinkError(refusal)

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._held:
            kept = self._settle(is_whole=error is None) if "place" in vars(self) else None
        self.is_empty = kept is None
        failure = error and (_as_full_disk(error, self.path) or error)
        if kept and isinstance(failure, SemlinkError):
            failure.args = (f"{failure} What was written so far can be read from {kept}.",)
        elif kept and failure:
            _log.warning("What was written so far can be read from %s.", kept)
        if failure and failure is not error:
            raise failure from error

    @cached_property
    def place(self) -> Path:
        """The name to write under. It is chosen and made on first use, which may be hours after the claim.

        Once the claim is left, it is where the output has ended up.
        """
        rule, path = self._rule, self.path
        if rule.live and rule.overwrite:
            with self._locked() as is_idle:
                if is_idle and not self._refusal():
                    self._remove_earlier()
        stamp = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}"
        word = stamp if rule.live else _PARTIAL
        others = (self._beside(f"{word}-{count}" if count > 1 else word) for count in itertools.count(1))
        with full_disk_named(path):
            place = next(filter(self._take, itertools.chain([path], others)))
        if rule.live:
            if place != path:
                _log.warning("%s is taken, and is left as it is. Writing to %s.", path, place)
            for part in self._parts(place):
                note_live(part)
        # A run that begins an output again still owns the first.
        self._key = place if rule.live and path in rule.written else path
        rule.written[self._key] = place
        return place

    def _beside(self, word: str) -> Path:
        path = self.path
        if not self._is_folder:
            return path.with_name(f"{path.stem}.{word}{path.suffix}")
        whole = path.resolve()
        # Beside a mounted folder lies another disk, or a container's own files, which vanish with it.
        if not self._rule.live or whole.is_mount() or not os.access(whole.parent, os.W_OK):
            return path / word
        return whole.with_name(f"{whole.name}.{word}")

    def _take(self, place: Path) -> bool:
        """The lock keeps two runs from both taking a name that is still empty."""
        names = [*self._parts(place), *(self._leftovers(place) if self._rule.live else ())]
        if any(map(files_of, names)) or (place != self.path and place.exists()):
            return False
        if place.exists() and not (place.is_file() or place.is_dir()):
            return True  # A pipe or a device keeps nothing.
        (place if self._is_folder else place.parent).mkdir(parents=True, exist_ok=True)
        files = [part for part in self._parts(place) if part.suffix and not part.is_dir()]
        with ExitStack() as locks:
            for name in dict.fromkeys([place, *files]):
                if not _lock(name, locks, os.O_RDONLY if name.is_dir() else os.O_WRONLY | os.O_CREAT):
                    return False
            self._held.enter_context(locks.pop_all())
        return True

    @contextmanager
    def _locked(self) -> Iterator[bool]:
        """Yield whether no other run writes under this name. If so, none can start to meanwhile."""
        with ExitStack() as locks:
            names = {name.resolve() for name in (self.path, *self._parts(self.path))}
            yield all(_lock(name, locks, os.O_RDONLY) for name in names if name.is_file() or name.is_dir())

    def _refusal(self) -> str | None:
        rule = self._rule
        if rule.live and not rule.overwrite:
            return None
        inputs = [Path(each).resolve() for each in rule.inputs if each and os.path.exists(each)]  # noqa: PTH110
        for part in filter(files_of, self._parts(self.path)):
            if any(part.samefile(each) or part.resolve() in each.parents for each in inputs):
                return f"{part} is being read, and an output never replaces its own input. Choose another name."
            is_among_inputs = any(each in part.resolve().parents for each in inputs)
            if (is_among_inputs or not rule.overwrite) and not is_remakeable(part):
                if is_among_inputs:
                    return f"{part} is in a folder that is being read. Choose another name."
                return (
                    f"{part} holds something that semlink did not write from a file, or that has been edited since. "
                    "Choose another name, or add --overwrite."
                )
        return None

    def _settle(self, *, is_whole: bool) -> Path | None:
        """Return where the output is, if anything was written."""
        rule, path, place = self._rule, self.path, self.place
        if not any(map(files_of, self._parts(place))):
            self._tidy(place)
            rule.written.pop(self._key, None)
            return None
        for part in self._parts(place):
            if part.is_file() and not files_of(part):
                part.unlink()  # It was made only to be locked.
        if not rule.live and place == path:
            self._remove_leftovers()
        elif not rule.live and is_whole:
            # The earlier one may have been edited, or taken by another run, while this one was being made.
            with self._locked() as is_idle:
                if rule.stop.is_set() or not is_idle or self._refusal():
                    _log.warning("%s was left as it was. What this run wrote is in %s.", path, place)
                else:
                    self._move_in(place)
                    place = self.place = rule.written[path] = path
        for part in filter(files_of, self._parts(place)):
            (note_live if rule.live else note_remakeable)(part)
        return place

    def _move_in(self, place: Path) -> None:
        for new, old in zip(self._parts(place), self._parts(self.path), strict=True):
            if new.is_file():
                shutil.move(new, old.resolve())
                continue
            for file in files_of(old):
                file.unlink()
            for file in files_of(new):
                old.mkdir(exist_ok=True)
                shutil.move(file, old / file.name)
        self._remove_leftovers()
        self._tidy(place)
        self._tidy(self.path)

    def _remove_earlier(self) -> None:
        for part in self._parts(self.path):
            for file in files_of(part):
                file.unlink()
        self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        """They would pass for this run's. But they may hold someone's corrections."""
        for leftover in filter(files_of, self._leftovers(self.path)):
            if is_remakeable(leftover):
                for file in files_of(leftover):
                    file.unlink()
            else:
                _log.warning("%s was kept, and is not from this run.", leftover)

    def _tidy(self, place: Path) -> None:
        """Remove empty files and folders."""
        for part in (*self._parts(place), *self._leftovers(place), *([place] if place != self.path else [])):
            with suppress(OSError):
                if part.is_file() and not files_of(part):
                    part.unlink()
                else:
                    part.rmdir()


def _lock(name: Path, held: ExitStack, flags: int) -> bool:
    """False if another run has it."""
    descriptor = os.open(name, flags, 0o666)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # Some network file systems have no locks.
    return True


def check_writable(path: Path) -> None:
    nearest = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise SemlinkError(f"Cannot write to {path}: {nearest} is not a writable folder.")


@contextmanager
def full_disk_named(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if named := _as_full_disk(error, path):
            raise named from error
        raise


def _as_full_disk(error: BaseException, path: Path) -> SemlinkError | None:
    """Closing a video after a failed write fails again, with an error that hides the first."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, SemlinkError):
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return SemlinkError(f"Cannot write {path}: {cause.strerror}. Make room, or choose another disk.")
        cause = cause.__context__
    return None
