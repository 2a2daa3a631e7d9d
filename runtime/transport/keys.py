"""Key files: 32 random bytes as 64 hexadecimal digits."""

import codecs
import logging
import os
import re
import secrets
from pathlib import Path

from ...common.errors import SemlinkError
from ..wire.sealing import KEY_BYTES

KeyFile = str | os.PathLike[str]
_LONGEST_FILE_BYTES = 1024
_log = logging.getLogger(__name__)


def write_key(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise SemlinkError(f"{path} exists, and a key is never overwritten. Choose another name.") from None
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(secrets.token_hex(KEY_BYTES) + "\n")
    except OSError as error:
        path.unlink()
        raise SemlinkError(f"Cannot write {path}: {error.strerror}.") from error


def read_key(path: KeyFile | None) -> bytes | None:
    if path is None:
        return None
    try:
        with Path(path).open("rb") as file:
            data, mode = file.read(_LONGEST_FILE_BYTES), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise SemlinkError(f"Cannot read the key {path}: {error.strerror}. `semlink keygen FILE` makes one.") from error
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    digits = "".join(data.decode(encoding, "replace").split())
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_BYTES}}}", digits):
        raise SemlinkError(
            f"{path} is not a key, which is {2 * KEY_BYTES} hexadecimal digits. `semlink keygen FILE` makes one."
        )
    if mode & 0o004:
        _log.warning("Every user of this machine can read the key %s. Run chmod 600 on it.", path)
    return bytes.fromhex(digits)
