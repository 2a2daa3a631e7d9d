"""Real bytes against quality, for semlink and its peers in one run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from ...common.progress import progress
from ...engines.backend import Backend
from ...runtime.values.frames import Box, Image, ReceivedFrame
from ..clips import Clip, Score, score, stacked, stacked_boxes
from ..peers import at_size, chosen_peers, peer_for
from ..rate import Rate

THIN_PEERS = ("x264", "x264 with regions", "x265")
"""Stills are of no use on a thin link."""


@dataclass(frozen=True)
class Row:
    coder: str
    rate: Rate
    size_bytes: int
    ratio: float
    """Raw bytes over real ones. A peer's is far from the one asked for where it cannot get there."""
    bitrate: float
    score: Score

    def as_json(self) -> dict[str, object]:
        asked = {"coder": self.coder, "asked_ratio": self.rate.ratio, "asked_bitrate": self.rate.bitrate}
        return asked | {"bytes": self.size_bytes, "ratio": self.ratio, "bitrate": self.bitrate} | asdict(self.score)


def compare_quality(
    clip: Clip, backend: Backend, rates: Sequence[Rate], peers: Sequence[str], regions: Sequence[Box] = ()
) -> list[Row]:
    peers, rows = chosen_peers(peers), list[Row]()
    total = len(rates) * (1 + len(peers))
    for rate in rates:
        progress(f"semlink at {rate}", len(rows), total)
        frames, sent_bytes = rate.send(clip, backend, regions=regions)
        for row, _ in at_equal_bytes(clip, rate, frames, sent_bytes, peers, regions):
            rows.append(row)
            progress(f"{row.coder} at {rate}", len(rows), total)
    return rows


def at_equal_bytes(
    clip: Clip,
    rate: Rate,
    frames: Sequence[ReceivedFrame],
    sent_bytes: int,
    peers: Sequence[str],
    regions: Sequence[Box] = (),
) -> Iterator[tuple[Row, list[Image]]]:
    """semlink's frames and each peer's, scored. The key area is the labelled vehicles, the regions or our boxes."""
    originals = clip.stacked()
    raw_bytes = sum(image.size for image in originals)
    key_areas = clip.vehicles or [regions or frame.boxes[0] for frame in frames]

    def scored(coder: str, rebuilt: list[Image], size_bytes: int) -> tuple[Row, list[Image]]:
        sizes = size_bytes, raw_bytes / size_bytes, 8 * size_bytes * clip.fps / len(originals)
        return Row(coder, rate, *sizes, score(originals, rebuilt, key_areas, clip.views)), rebuilt

    yield scored("semlink", list(map(stacked, frames)), sent_bytes)
    for name in peers:
        yield scored(name, *through_peer(name, originals, clip.fps, sent_bytes, list(map(stacked_boxes, frames))))


def through_peer(
    name: str, originals: Sequence[Image], fps: float, target_bytes: int, boxes: Sequence[Sequence[Box]] = ()
) -> tuple[list[Image], int]:
    """A video has one size, so each run of frames of one size is coded apart, with its share of the bytes."""
    raw_bytes = sum(image.size for image in originals)
    rebuilt, size_bytes = list[Image](), 0
    for _, run in itertools.groupby(originals, lambda image: image.shape):
        images = list(run)
        run_bytes = target_bytes * sum(image.size for image in images) // raw_bytes
        coded = at_size(peer_for(name, images, run_bytes, boxes[len(rebuilt) :]), images, fps, run_bytes)
        rebuilt += coded.decode()
        size_bytes += coded.size_bytes
    return rebuilt, size_bytes
