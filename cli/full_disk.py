"""Telling the user that a receiver's output has no room."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from ..common.errors import SemlinkError


@contextmanager
def full_disk_named(out: Path | None) -> Iterator[None]:
    """Closing a video after a failed write fails again, with an error that hides the first."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            cause = cause.__context__
        if not isinstance(cause, OSError):
            raise
        raise SemlinkError(f"Cannot write {out}: {cause.strerror}. Make room, or choose another disk.") from error
