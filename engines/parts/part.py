"""What a part of a bundle declares. Export, calibrate, build, verify, pack and doctor read this, and name no part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..chains import Chain
from ..stages import GraphKind, Precision, Side, Stage

BUNDLE_VERSION = 1
SMALLEST_SIZE = (64, 64)
Lengths = dict[str, int]
"""The length of each named axis."""
WeightsId = Annotated[str, Field(pattern="^[0-9a-f]{8}$")]


class ManifestHead(BaseModel):
    """What every release can read of every manifest."""

    version: int = BUNDLE_VERSION
    part: str = "link"
    """The first releases wrote none for the link."""


class Manifest(ManifestHead):
    preset: str
    weights_id: WeightsId
    link_id: WeightsId | None = None
    """The `weights_id` of the link that this part was made for. None if it suits any."""
    untrained: bool = False
    """Whether any network has random weights."""
    non_commercial: bool = True
    """Whether its weights are shipped ones, or were trained from those, and so are not for commercial use.

    Earlier releases did not say, and filled every gap with shipped weights.
    """
    user_stages: list[str] = []
    """Those that the user brought. They exist only as graphs, and the checkpoint keeps the networks they replaced."""
    standalone: bool = False
    """Whether each graph holds all its weights, though the part's layout would have them shared."""
    sides: list[Side] = ["transmitter", "receiver"]
    files: dict[str, str] = Field(default_factory=dict)
    """Each file's path in the bundle, and its SHA-256."""
    precisions: dict[GraphKind, dict[str, Precision]] = Field(default_factory=dict)
    """For each calibrated kind of graph and each stage, the precision that most of its weights ended up in."""


class Layout(ABC):
    """The stages that one bundle of a part has, and the lengths of their axes."""

    @property
    @abstractmethod
    def stages(self) -> Mapping[str, Stage]:
        """By name, in an order in which each finds its inputs."""

    @property
    def chains(self) -> tuple[Chain, ...]:
        return ()

    @property
    def shares_weights(self) -> bool:
        """Whether the graphs' files refer to the checkpoint for each weight that it holds as float16."""
        return False

    @abstractmethod
    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """For so many pairs of this width and height: what an engine is tuned for, and a stage is timed at."""

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        """The shortest and the longest axes that an engine takes. A thin view is not decimated, so those are tried."""
        sizes = [(across, SMALLEST_SIZE[1]) for across in range(SMALLEST_SIZE[0], largest_size[0] + 1)]
        sizes += [(SMALLEST_SIZE[0], down) for down in range(SMALLEST_SIZE[1], largest_size[1] + 1)]
        lengths = [self.usual_lengths(stage, pairs, size) for size in (*sizes, largest_size)]
        longest = {axis: max(each[axis] for each in lengths) for axis in lengths[0]}
        return self.usual_lengths(stage, 1, SMALLEST_SIZE), longest


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    title: str
    """What messages call it."""
    layout: Callable[[Any], Layout]
    """From its manifest."""
    manifest_type: type[Manifest] = Manifest
    tables: Mapping[str, tuple[Side, ...]] = field(default_factory=dict)
    """The files beside its graphs that the runtime reads, each with the sides that do."""
    stream_weights: tuple[str, str] | None = None
    """The manifest's field that names the weights on which streams depend, and what messages call those weights."""
    own_size: str | None = None
    """For a part that takes no stereo views, what one run of it is sized and timed on. Its calls are never batched."""
    tensor_notes: Mapping[str, str] = field(default_factory=dict)
    """By name, what each tensor holds and its range, for `semlink stages`."""
    unshipped: Mapping[str, Layout] = field(default_factory=dict)
    """Likewise, its layout in each preset that has no shipped bundle to ask."""
    is_outer: bool = False
    """Whether it lies in the bundle's own folder. Every other part has a subfolder of its name."""
    follows_link: bool = False
    """Whether `auto` puts it where the link runs, even if its engine must be built first."""
    serves_either_side: bool = False
    """Whether both ends may run it, whichever side its stages declare, so that it is built for either."""
    lodger: Callable[[Any], Manifest | None] | None = None
    """From the outer part's manifest, this part's own, if an earlier release kept it among that one's files."""

    @property
    def folder(self) -> str:
        return "" if self.is_outer else self.name

    @property
    def takes_views(self) -> bool:
        return self.own_size is None


def by_name(*stages: Stage) -> dict[str, Stage]:
    return {stage.name: stage for stage in stages}
