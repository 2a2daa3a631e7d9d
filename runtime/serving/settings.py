"""A server's options, and the file that lists its streams."""

import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ...common.addresses import split_url
from ...common.errors import SemlinkError
from ...engines.targets import MAX_BATCH_PAIRS
from ..outputs.sinks import CAMERA, uses_standard_output
from ..outputs.video import CHROMAS
from ..stream.reception import DEFAULT_FINISH_MS
from ..support.yaml_file import YamlFile, is_nothing
from ..values.frames import MAX_FPS, MAX_SIDE_PX, MIN_FPS, MIN_SIDE_PX

MAX_LISTED_STREAMS = 256
MAX_NAME_BYTES = 64
_RANGES = {"max_streams": (1, MAX_LISTED_STREAMS), "batch": (1, MAX_BATCH_PAIRS)}
_RANGES |= {"max_delay_ms": (0, 1000), "workers": (1, 64)}
_PATHS = ("key_file", "record")


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    http: str = "127.0.0.1:9600"
    insecure: bool = False
    max_streams: int = 64
    """Live at once."""
    batch: int = 4
    max_delay_ms: float = 5.0
    workers: int = 2

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            if not lowest <= (value := getattr(self, name)) <= highest:
                raise SemlinkError(f"--{name.replace('_', '-')} must be from {lowest} to {highest}; got {value:g}.")


class StreamSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    port: int = Field(ge=0, le=65535)
    key_file: Path | None = None
    one_way: bool = False
    two_way: bool = False
    """The default with a key. Stating it insists on one."""
    out: tuple[str, ...] = ()
    """Files, folders and the addresses of streams."""
    boxes: bool = False
    finder: str | None = None
    """As `open_finder` takes it. It implies `boxes`."""
    steer: bool = False
    finish_ms: float = Field(DEFAULT_FINISH_MS, ge=0)
    chroma: int = 420
    record: Path | None = None
    max_fps: float = Field(60, ge=MIN_FPS, le=MAX_FPS)
    max_packets_per_s: int = Field(5000, ge=100, le=1_000_000)
    max_size: tuple[int, int] = (MAX_SIDE_PX, MAX_SIDE_PX)

    @field_validator("name")
    @classmethod
    def _fits(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        if not (name.strip() and _is_printable(name) and len(name.encode()) <= MAX_NAME_BYTES):
            raise ValueError(f"it must be printable text of 1 to {MAX_NAME_BYTES} bytes")
        return name

    @field_validator("out", mode="before")
    @classmethod
    def _several(cls, out: Any) -> list[str]:
        return [os.fspath(each) for each in ([out] if isinstance(out, str | os.PathLike) else out or ())]

    @field_validator("chroma")
    @classmethod
    def _sampling(cls, chroma: int) -> int:
        if chroma not in CHROMAS:
            raise ValueError("it must be 420 or 444")
        return chroma

    @field_validator("max_size", mode="before")
    @classmethod
    def _size(cls, size: object) -> object:
        if not isinstance(size, str):
            return size
        found = re.fullmatch(r"(\d{1,5})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,5})", size)
        if not found or min(map(int, found.groups())) < MIN_SIDE_PX:
            raise ValueError(f"it must be WIDTHxHEIGHT, each from {MIN_SIDE_PX} up")
        return found.groups()


def file_name(name: str) -> str:
    """A stream's name as one part of a path. No two names give the same, and none has a suffix or leads elsewhere."""
    return re.sub(r"[^\w \x80-\U0010ffff-]", lambda found: f"%{ord(found[0]):02X}", name)


def read_streams(path: Path) -> list[StreamSettings]:
    file = _Reader(path, "stream", "docs/serving.md")
    streams = [file.stream(*entry) for entry in file.entries(tuple(StreamSettings.model_fields), MAX_LISTED_STREAMS)]
    # Some file systems tell neither letter case nor the two ways to write an accent apart.
    check_distinct(streams, "name", lambda stream: [_folded(stream.name)])
    check_distinct(streams, "port. Each needs its own", lambda stream: [stream.port])
    check_distinct(streams, "output. Put {name} in its path", _outputs)
    return streams


def check_distinct(streams: Sequence[StreamSettings], what: str, values: Callable[[StreamSettings], list[Any]]) -> None:
    owners: dict[Hashable, StreamSettings] = {}
    for stream in streams:
        for value in filter(None, values(stream)):
            if (owner := owners.setdefault(value, stream)) is not stream:
                raise SemlinkError(f"The streams {owner.name!r} and {stream.name!r} have the same {what}.")


class _Reader(YamlFile):
    def stream(self, entry: yaml.Node, nodes: dict[str, yaml.Node]) -> StreamSettings:
        values: dict[str, Any] = {}
        out = nodes.get("out")
        listed = out.value if isinstance(out, yaml.SequenceNode) else [out]
        outs = [each for each in listed if each and not is_nothing(each)]
        for name, node in [*(each for each in nodes.items() if each[0] != "out"), *(("out", node) for node in outs)]:
            if not isinstance(node, yaml.ScalarNode):
                raise self.error(node, f"{name} takes one value. Put quotes around one that starts with {{ or [.")
            if not is_nothing(node):
                values[name] = node.value.strip()
        # In much of the world 5.000 is five thousand, and elsewhere five.
        if re.fullmatch(r"[1-9]\d{0,2}\.000", values.get("port", "")):
            raise self.error(nodes["port"], f"port is {values['port']!r}. Write it in digits alone.")
        try:
            stream = StreamSettings.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            if (name := str(first["loc"][0])) not in values:
                raise self.error(entry, f"this stream has no {name}.") from error
            cause = first["msg"].removeprefix("Value error, ").replace("Input", "it")
            raise self.error(nodes[name], f"{name} is {values[name][:80]!r}, but {cause}.") from error
        if not (stream.out or stream.record):
            raise self.error(entry, f"give {stream.name!r} an `out`, a folder or a video, or a `record`, a .sem file.")
        if stream.two_way and not stream.key_file:
            raise self.error(entry, f"two_way needs a key_file, and {stream.name!r} has none.")
        if stream.two_way and stream.one_way:
            raise self.error(entry, f"{stream.name!r} is one_way or two_way, and not both.")
        paths = {name: self._place(nodes[name], values[name], stream.name) for name in _PATHS if name in values}
        finder = {"finder": self._finder(nodes["finder"], stream.finder, stream.name)} if stream.finder else {}
        places = tuple(self._out(node, stream.name) for node in outs)
        return stream.model_copy(update={**paths, **finder, "out": places})

    def _finder(self, node: yaml.Node, text: str, name: str) -> str:
        """A file or a folder is looked for beside the list. Anything else is a module's or a hub's name."""
        place, colon, attribute = text.partition(":")
        path = self._place(node, place, name)
        is_path = (path.exists() and not colon) or path.suffix.lower() in (".onnx", ".py")
        return f"{path}{colon}{attribute}" if is_path else text

    def _out(self, node: yaml.Node, name: str) -> str:
        text: str = node.value.strip()
        if uses_standard_output(text):
            raise self.error(node, "a server's streams cannot share the standard output. Give a file or an address.")
        if split_url(text)[0]:
            return text.replace("{name}", quote(name, safe=""))
        return f"{self._place(node, text, name)}{os.sep * text.endswith('/')}"

    def _place(self, node: yaml.Node, text: str, name: str) -> Path:
        if re.search(r"[{}\\]", text.replace("{name}", "").replace(CAMERA, "")) or not _is_printable(text):
            advice = f"Write / between folders, and no braces but {{name}} and {CAMERA}."
            raise self.error(node, f"{text!r} is not a path. {advice}")
        text = text.replace("{name}", file_name(name))
        try:
            os.fsencode(text)
        except UnicodeEncodeError as error:
            raise self.error(node, f"this locale has no file name {text!r}. Set LANG to C.UTF-8.") from error
        return self.beside(text)


def _is_printable(text: str) -> bool:
    """Joiners are invisible, but Persian and emoji need them."""
    return re.sub("[\u200c\u200d]", "", text).isprintable()


def _outputs(stream: StreamSettings) -> list[str]:
    names = map(str, filter(None, (*stream.out, stream.record)))
    return [name if split_url(name)[0] else _folded(str(Path(name).resolve())) for name in names]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
