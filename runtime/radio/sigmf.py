"""SigMF recordings: a .sigmf-data file with its .sigmf-meta, or a .sigmf archive of the two."""

import json
import os
import re
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...common.errors import SemlinkError
from ...common.files import GrowingFile, staged
from ...common.output_rule import OutputRule
from .channel import checked_symbols

Samples = NDArray[np.complex64]

_ARCHIVE, _DATA, _META = ".sigmf", ".sigmf-data", ".sigmf-meta"
_VERSION = "1.2.0"
_CHUNK_SAMPLES = 2**17
_LARGEST_META_BYTES = 2**28


def is_sigmf(link: str | os.PathLike[str]) -> bool:
    return os.fspath(link).lower().endswith((_ARCHIVE, _DATA, _META)) and "://" not in os.fspath(link)


class _Global(BaseModel):
    model_config = ConfigDict(extra="allow")

    datatype: str = Field(alias="core:datatype")
    channels: int = Field(1, alias="core:num_channels")
    dataset: str | None = Field(None, alias="core:dataset", exclude=True)
    """The samples' file, where it has another name. A recording that is made from this one has its own."""


class _Metadata(BaseModel):
    about: _Global = Field(alias="global")
    captures: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []


class Recording:
    def __init__(self, name: str, data: IO[bytes], parsed: _Metadata) -> None:
        self.name, self.metadata, self._file = name, parsed.model_dump(by_alias=True), data
        datatype, channels = parsed.about.datatype, parsed.about.channels
        # Some recorders leave out the byte order, and mean little-endian.
        if not (found := re.fullmatch(r"c(f32|f64|[iu](?:8|16|32))(?:_([lb])e)?", datatype.strip().lower())):
            raise SemlinkError(f"{name} has the datatype {datatype!r}. Symbols need a complex one, such as cf32_le.")
        if channels not in (1, 2):
            raise SemlinkError(f"{name} has {channels} channels. Give one of symbols, and at most one of their gains.")
        has_headers = any(capture.get("core:header_bytes") for capture in parsed.captures)
        if has_headers or self.metadata["global"].get("core:trailing_bytes"):
            raise SemlinkError(f"{name} has other bytes among its samples. Save it as a plain SigMF recording.")
        self._component = np.dtype(f"{'>' if found[2] == 'b' else '<'}{found[1][0]}{int(found[1][1:]) // 8}")
        self.samples = data.seek(0, os.SEEK_END) // (2 * self._component.itemsize * channels)
        self.has_gains = channels == 2
        """Whether a second channel holds the gain of each symbol."""

    def chunks(self) -> Iterator[tuple[Samples, Samples | None]]:
        """Symbols and their gains, from the start."""
        self._file.seek(0)
        component, channels = self._component, 1 + self.has_gains
        full_scale = 1 if component.kind == "f" else 2 ** (8 * component.itemsize - 1)
        middle = full_scale - 0.5 if component.kind == "u" else 0
        for start in range(0, self.samples, _CHUNK_SAMPLES):
            data = self._file.read(min(_CHUNK_SAMPLES, self.samples - start) * channels * 2 * component.itemsize)
            with np.errstate(invalid="ignore"):
                values = (np.frombuffer(data, component).astype(np.float64) - middle) / full_scale
            samples = checked_symbols(values.view(np.complex128), f"samples in {self.name}").reshape(-1, channels)
            yield samples[:, 0], samples[:, 1] if self.has_gains else None


@contextmanager
def open_recording(link: str | os.PathLike[str]) -> Iterator[Recording]:
    path = _checked_name(link)
    if not path.is_file():
        raise SemlinkError(f"There is no recording at {path}.")
    with ExitStack() as stack:
        if path.suffix.lower() != _ARCHIVE:
            data_file, meta_file = _pair(path)
            parsed = _metadata(str(path), stack.enter_context(_needed(meta_file).open("rb")))
            if path == meta_file and (dataset := parsed.about.dataset):
                if Path(dataset).name != dataset or not dataset.isprintable():
                    raise SemlinkError(f"In {path}, core:dataset must be the name of a file in the same folder.")
                data_file = path.parent / dataset
            yield Recording(str(path), stack.enter_context(_needed(data_file).open("rb")), parsed)
            return
        try:
            archive = stack.enter_context(tarfile.open(path, "r:"))
            found = [[m for m in archive if m.isfile() and _is_named(m.name, end)] for end in (_DATA, _META)]
        except tarfile.TarError as error:
            raise SemlinkError(f"{path} is not a whole SigMF archive, which is an uncompressed tar file.") from error
        if list(map(len, found)) != [1, 1]:
            raise SemlinkError(f"{path} must hold exactly one recording. Unpack it, and name a {_DATA} file.")
        packed_data, packed_meta = (archive.extractfile(members[0]) for members in found)
        assert packed_data
        assert packed_meta
        yield Recording(str(path), packed_data, _metadata(str(path), packed_meta))


def recording_files(link: str | os.PathLike[str]) -> tuple[Path, ...]:
    path = _checked_name(link)
    return (path,) if path.suffix.lower() == _ARCHIVE else _pair(path)


@contextmanager
def write_recording(
    link: str | os.PathLike[str], metadata: dict[str, Any], rule: OutputRule
) -> Iterator[Callable[[Samples, Samples | None], None]]:
    """Yield a function that appends symbols and their gains. `metadata` is read at the first and at the end."""
    with rule.claim(_checked_name(link), recording_files) as claim, ExitStack() as stack:

        @cache
        def appender(channels: int) -> Callable[[bytes], None]:
            def meta() -> bytes:
                layout = {"core:datatype": "cf32_le", "core:version": _VERSION, "core:num_channels": channels}
                about = {name: value for name, value in metadata["global"].items() if name != "core:sha512"}
                return json.dumps({**metadata, "global": about | layout}, indent=1).encode() + b"\n"

            writer = _archive if claim.place.suffix.lower() == _ARCHIVE else _two_files
            return stack.enter_context(writer(claim.place, meta))

        def write(symbols: Samples, gains: Samples | None) -> None:
            columns = [symbols] if gains is None else [symbols, gains]
            appender(len(columns))(np.stack(columns, 1).astype("<c8").tobytes())

        yield write


@contextmanager
def _two_files(path: Path, meta: Callable[[], bytes]) -> Iterator[Callable[[bytes], None]]:
    """The metadata is written first too, so that the samples can be read after a kill."""
    data_file, meta_file = _pair(path)
    meta_file.write_bytes(meta())
    try:
        with GrowingFile(data_file) as file:
            yield file.add
    finally:
        with staged(meta_file) as scratch:
            scratch.write_bytes(meta())


@contextmanager
def _archive(path: Path, meta: Callable[[], bytes]) -> Iterator[Callable[[bytes], None]]:
    """The samples grow in place, and their header and the metadata follow suit, so that a kill leaves an archive."""
    first_meta = meta()

    def header(suffix: str, size_bytes: int) -> bytes:
        member = tarfile.TarInfo(f"{path.stem}/{path.stem}{suffix}")
        member.size, member.mtime = size_bytes, int(time.time())
        # Unlike a PAX header, it is as long for any size.
        return member.tobuf(tarfile.GNU_FORMAT)

    def append(data: bytes, text: bytes = first_meta) -> None:
        size_bytes = file.tell() - len(header(_DATA, 0)) + len(data)
        gap, end = bytes(-size_bytes % tarfile.BLOCKSIZE), bytes(-len(text) % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)
        file.add(data, ending=gap + header(_META, len(text)) + text + end)
        os.pwrite(file.fileno(), header(_DATA, size_bytes), 0)

    with GrowingFile(path) as file:
        file.add(header(_DATA, 0))
        yield append
        append(b"", meta())


def _checked_name(link: str | os.PathLike[str]) -> Path:
    if not is_sigmf(link):
        raise SemlinkError(f"{link} is not a link for symbols. Name a file that ends in {_DATA} or {_ARCHIVE}.")
    return Path(link)


def _pair(path: Path) -> tuple[Path, ...]:
    """The data's file and the metadata's, in the letter case of the one that was named."""
    ends = (end.upper() if path.suffix.isupper() else end for end in (_DATA, _META))
    return tuple(path if path.suffix.lower() == end.lower() else path.with_suffix(end) for end in ends)


def _is_named(member: str, end: str) -> bool:
    """macOS adds a `._` twin of each file to an archive."""
    return member.lower().endswith(end) and not Path(member).name.startswith("._")


def _needed(path: Path) -> Path:
    if not path.is_file():
        raise SemlinkError(f"{path} is missing. A SigMF recording is a {_META} file and a file of samples.")
    return path


def _metadata(name: str, meta: IO[bytes]) -> _Metadata:
    try:
        return _Metadata.model_validate(json.loads(meta.read(_LARGEST_META_BYTES)))
    except (ValueError, RecursionError, ValidationError) as error:
        raise SemlinkError(f"The metadata of {name} is not SigMF's JSON, with a global core:datatype.") from error
