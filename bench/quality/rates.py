"""Real bytes against quality, for semlink and its peers in one run."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...runtime.receiver import Receiver
from ...runtime.transmitter import Transmitter
from ...runtime.values.frames import Box, Image
from ..clips import Clip, Score, score, stacked, through_link
from ..peers import PEERS, at_size


@dataclass(frozen=True)
class Row:
    coder: str
    asked_ratio: float
    size_bytes: int
    ratio: float
    """Raw bytes over real ones. A peer's is far from the one asked for where it cannot get there."""
    score: Score

    def as_json(self) -> dict[str, object]:
        return {"coder": self.coder, "asked_ratio": self.asked_ratio, "bytes": self.size_bytes, "ratio": self.ratio} | (
            asdict(self.score)
        )


def compare_quality(
    clip: Clip,
    backend: Backend,
    ratios: Sequence[float],
    peers: Sequence[str] = tuple(PEERS),
    regions: Sequence[Box] = (),
    progress: Callable[[str], None] = lambda work: None,
) -> list[Row]:
    """The key area that is scored is the labelled vehicles, or without labels the boxes that semlink sent."""
    for name in peers:
        if name not in PEERS:
            raise SemlinkError(f"There is no peer {name!r}. Choose from {', '.join(PEERS)}.")
    transmitters = [Transmitter(ratio=ratio, regions=regions, backend=backend) for ratio in ratios]
    originals, rows = clip.stacked(), []
    raw_bytes = sum(image.size for image in originals)
    for ratio, transmitter in zip(ratios, transmitters, strict=True):
        progress(f"semlink at {ratio:g}x")
        frames, sent_bytes = through_link(transmitter, Receiver(backend=backend), clip)
        key_areas = clip.vehicles or [frame.boxes[0] for frame in frames]
        rebuilt = list(map(stacked, frames))
        rows.append(Row("semlink", ratio, sent_bytes, raw_bytes / sent_bytes, score(originals, rebuilt, key_areas)))
        for name in peers:
            progress(f"{name} at {ratio:g}x")
            rebuilt, size_bytes = through_peer(name, originals, clip.fps, sent_bytes)
            rows.append(Row(name, ratio, size_bytes, raw_bytes / size_bytes, score(originals, rebuilt, key_areas)))
    return rows


def through_peer(name: str, originals: Sequence[Image], fps: float, target_bytes: int) -> tuple[list[Image], int]:
    """A video has one size, so each run of frames of one size is coded apart, with its share of the bytes."""
    raw_bytes = sum(image.size for image in originals)
    rebuilt, size_bytes = [], 0
    for _, run in itertools.groupby(originals, lambda image: image.shape):
        images = list(run)
        coded = at_size(PEERS[name], images, fps, target_bytes * sum(image.size for image in images) // raw_bytes)
        rebuilt += coded.decode()
        size_bytes += coded.size_bytes
    return rebuilt, size_bytes
