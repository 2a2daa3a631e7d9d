"""The options that several commands share, and reading their values."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..common.errors import SemlinkError
from ..common.output_rule import Claim, OutputRule
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.bundle.bundle import Bundle, open_parts
from ..engines.parts.link import LINK
from ..engines.parts.part import Part
from ..engines.parts.table import PARTS, part_named
from ..runtime.steering.settings import parse_region
from ..runtime.transport.links import is_udp
from ..runtime.values import frames
from .console import printing

# Sources and outputs.
SOURCE = Argument(
    metavar="SOURCE",
    help="A stereo folder, a side-by-side video, image or camera, or a left and a right one of any of these. "
    "A camera is /dev/videoN, csi://N, rtsp://HOST/PATH, gst:PIPELINE or ros2:/TOPIC.",
)
Source = Annotated[list[str], SOURCE]  # A Path would drop a slash from every URL.
Mono = Annotated[bool, Option("--mono", help="The source is one camera alone, not two views.")]
Frames = Annotated[int | None, Option(min=1, help="Stop after this many pairs.")]
MeasuredFrames = Annotated[int, Option(help="Measure the first so many pairs.")]
_Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Plot = Annotated[Path, Option(help="The plot: a .png file, or a folder for one of this name.")]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace an output even if it is a live recording, was edited, or is not semlink's."),
]

# Bundles.
PART_CHOICES = ", ".join(f"{name} (the {part.title})" if part.title != name else name for name, part in PARTS.items())
BundleFolder = Annotated[Path | None, Option(help="A bundle's folder. Default: the shipped one.")]
BundleArgument = Annotated[Path | None, Argument(metavar="[BUNDLE]", help="Default: the shipped one.")]
OnePart = Annotated[str | None, Option(help=f"{PART_CHOICES}. Default: all present.")]
Parts = Annotated[list[str] | None, Option(help=f"{PART_CHOICES}. Repeatable. Default: all present.")]
Precision = Annotated[str, Option(help="int8, fp16, fp32, or auto for the fastest present.")]
PaperRatio = Annotated[int | None, Option(help="The paper preset's nominal ratio: 10, 30 (default) or 50.")]

# Budgets.
Ratio = Annotated[float | None, Option(help="Raw 24-bit bytes over bytes sent. Default: 30.")]
Ratios = Annotated[list[float] | None, Option(help="Raw 24-bit bytes over bytes sent. Repeatable.")]
Bitrate = Annotated[str | None, Option(metavar="RATE", help="Bits a second, such as 1M, in place of --ratio.")]
Bitrates = Annotated[list[str] | None, Option(metavar="RATE", help="Bits a second, such as 1M. Repeatable.")]
Coding = Annotated[str, Option(help="independent, predicted, or auto: independent where the budget is rich.")]
ExpectedLoss = Annotated[
    float | None, Option(help="The share of packets that parity is to make good, up to 0.4. 0 sends none.")
]

# Links.
LINK_HELP = "udp://HOST:PORT, FILE.sem, or for a radio's symbols FILE.sigmf-data or FILE.sigmf."
KeyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Encrypt and authenticate with this key, from `semlink keygen`.")
]
Insecure = Annotated[bool, Option("--insecure", help="Talk to other machines with no key.")]
OneWay = Annotated[bool, Option("--one-way", help="Pass nothing back.")]
Trace = Annotated[
    Path | None, Option(metavar="FILE", help="Replay a cellular link's capacity, from a trace in Mahimahi's format.")
]
RosSend = Annotated[
    list[str] | None, Option(metavar="/TOPIC[?reliable]", help="A ROS 2 topic to carry to the other end. Repeatable.")
]
RosReceive = Annotated[
    list[str] | None,
    Option(metavar="/TOPIC[:=/NAME]", help="A ROS 2 topic from the other end to publish here. Repeatable."),
]

# Key areas and objects.
Regions = Annotated[
    list[str] | None,
    Option(metavar="X0,Y0,X1,Y1", help="A key area in pixels, in both views, beside the detector's. Repeatable."),
]
Detector = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="FILE.onnx, a folder from `teach`, a Hugging Face model, or none. Default: the shipped one.",
    ),
]
Classes = Annotated[
    str | None, Option(metavar="NAME[:WEIGHT],...", help="The classes that are key areas, and how much each matters.")
]
Finder = Annotated[
    str | None, Option(metavar="DETECTOR", help="Whatever --detector takes, or FILE.py:NAME or MODULE:NAME.")
]


@dataclass(frozen=True)
class Running:
    """The options of every command that runs networks."""

    bundle: BundleFolder = None
    backend: Annotated[
        str,
        Option(
            help="onnxruntime, tensorrt, triton://HOST:PORT or another that `doctor` lists. auto: tensorrt once built."
        ),
    ] = DEFAULT_BACKEND
    precision: Precision = "auto"

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(vars(self))

    def open(self, part: Part = LINK) -> Backend:
        return open_backend(part=part, **self.keywords)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of any parameter that is a dataclass, and --json."""
    given = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in given.items() if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(json: bool, **values: Any) -> None:
        made = {name: groups[name](**{field: values.pop(field) for field in own}) for name, own in members.items()}
        with printing(as_json=json):
            command(**values, **made)

    # Typer reads a command's options from its signature.
    own_first = sorted(given, key=lambda name: groups.get(name) is Running)
    options = [each for name in own_first for each in members.get(name, {name: given[name]}).values()]
    options.append(inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Json))
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in options])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in options}
    return run


def one_bundle(argument: Path | None, option: Path | None) -> Path | None:
    if argument and option:
        raise SemlinkError("Give the bundle once: as an argument, or with --bundle.")
    return argument or option


def chosen_parts(folder: Path | None, names: list[str] | None) -> dict[str, Bundle]:
    """In the bundle's own order."""
    if not names:
        return open_parts(folder)
    opened = {name: Bundle.open(folder, part_named(name)) for name in names}
    return {name: opened[name] for name in PARTS if name in opened}


def claimed_plot(out: Path, name: str, source: Sequence[str | Path], *, overwrite: bool) -> Claim:
    return OutputRule(overwrite=overwrite, inputs=source).claim(out if out.suffix.lower() == ".png" else out / name)


def parse_regions(texts: list[str] | None) -> list[frames.Box]:
    return list(map(parse_region, texts or []))


def parse_size(text: str) -> tuple[int, int]:
    """Of views as they are coded."""
    if not frames.size_is_codable(*(size := frames.parse_size(text))):
        raise SemlinkError(f"Views are coded at 1920x1200 at most, and larger ones are shrunk; got {text!r}.")
    return size


def crossing_topics(link: str, send: list[str] | None, receive: list[str] | None) -> dict[str, list[str]]:
    """The keywords of `ros_topics`."""
    if (send or receive) and not is_udp(link):
        raise SemlinkError("ROS topics cross only a udp:// link. Leave out --ros-send and --ros-receive.")
    return {"send": send or [], "receive": receive or []}


def refuse_for_symbols(**options: object) -> None:
    """Takes the values of options that only packets have a use for."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise SemlinkError(f"--{name.replace('_', '-')} is for packets, and not for a radio's analogue symbols.")
