"""Writing results so that a failure leaves the old file or the new one, never half of one; and hashing them."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HASHED_BYTES = 2**22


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
