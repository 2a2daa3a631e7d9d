"""Writing so that a failure leaves the old content or the new, never half of it; and hashing files."""

import hashlib
import io
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

_HASHED_BYTES = 2**22
_SYNC_S = 0.5
_log = logging.getLogger(__name__)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`; the file or folder made there becomes `path` on success."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


class SyncedFile(io.FileIO):
    """What is written reaches the disk within about half a second, where the kernel alone would take thirty.

    A thread of its own waits for the disk, so that a live loop never does.
    """

    def __init__(self, file: Path | int) -> None:
        """A descriptor is for a scratch file, which is not synced."""
        self._closing = threading.Event()
        self._syncing: threading.Thread | None = None
        super().__init__(file, "w")
        if isinstance(file, Path) and file.is_file():
            self._syncing = threading.Thread(
                target=_sync, args=(file, os.dup(self.fileno()), self._closing), daemon=True
            )
            self._syncing.start()

    def close(self) -> None:
        self._closing.set()
        if self._syncing and not self.closed:
            self._syncing.join(_SYNC_S)
        super().close()


def _sync(path: Path, descriptor: int, closing: threading.Event) -> None:
    synced, is_last = None, False
    try:
        while not is_last:
            is_last, now = closing.wait(_SYNC_S), os.fstat(descriptor)
            if (written := (now.st_size, now.st_mtime_ns)) != synced:
                os.fsync(descriptor)
                if synced is None:
                    _sync_folder(path.parent)
                synced = written
    except OSError as error:
        _log.warning("The disk does not confirm that it holds %s: %s.", path, error.strerror)
    finally:
        os.close(descriptor)


def _sync_folder(folder: Path) -> None:
    """A new file's name is kept by its folder. Some file systems cannot sync one."""
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        os.fsync(descriptor)


class GrowingFile(SyncedFile):
    """Each addition is there whole or not at all, and another program can follow them."""

    def __init__(self, file: Path | int) -> None:
        super().__init__(file)
        self._ending = b""

    def add(self, data: bytes, ending: bytes = b"") -> None:
        """`ending` closes the file until the next addition takes its place."""
        start = self.tell()
        try:
            self._write_all(data + ending)
        except OSError:
            self.truncate(self.seek(start) + len(self._ending))
            self._write_all(self._ending)
            self.seek(start)
            raise
        self._ending = ending
        self.seek(start + len(data))

    def has_room(self, size_bytes: int) -> bool:
        """Only a write tells, since a quota or a limit may come before the disk's end. The file has no ending."""
        start = self.tell()
        try:
            self.add(bytes(size_bytes))
        except OSError:
            return False
        self.seek(self.truncate(start))
        return True

    def _write_all(self, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self.write(unwritten) :]


class MuxedFile(SyncedFile):
    """For FFmpeg, which would print a traceback at each write after one that failed. `check` raises the first."""

    _error: OSError | None = None
    _whole_bytes = 0

    def write(self, data: Any) -> int:
        unwritten = memoryview(data)
        try:
            while unwritten and not self._error:
                unwritten = unwritten[super().write(unwritten) :]
        except OSError as error:
            self._error = error
        self.seek(len(unwritten), io.SEEK_CUR)
        return len(data)

    def check(self) -> None:
        """After a failure, the file is cut back to where it was at the check before, and so still plays."""
        if self._error:
            self.truncate(self._whole_bytes)
            raise self._error
        self._whole_bytes = self.tell()

    def __exit__(self, kind: object, *_: object) -> None:
        with closing(self), suppress(*(OSError,) if kind else ()):
            self.check()


def has_room(path: Path, size_bytes: int) -> bool:
    """Whether a new file there could take so much."""
    folder = next(each for each in (path, *path.absolute().parents) if each.is_dir())
    try:
        with tempfile.TemporaryFile(dir=folder) as scratch, GrowingFile(os.dup(scratch.fileno())) as file:
            return file.has_room(size_bytes)
    except OSError:
        return False


@contextmanager
def scratch_folder(near: Path) -> Iterator[Path]:
    """Beside `near` where that is allowed, since a system's temporary folder may be small, or held in memory."""
    parent = next(folder for folder in near.resolve().parents if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=".semlink-", dir=parent if os.access(parent, os.W_OK) else None) as folder:
        yield Path(folder)


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_HASHED_BYTES):
            digest.update(block)
    return digest.hexdigest()
