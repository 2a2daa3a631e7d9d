"""A run of pairs as each coder delivers it, at the bytes that semlink sent."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...runtime.codec.independent.rate import key_gain, typical_step
from ...runtime.receiver import Receiver
from ...runtime.transmitter import Transmitter
from ...runtime.values.frames import Box, Image, ReceivedFrame
from ...runtime.values.grid import BLOCK_PX
from ..clips import Clip, stacked, through_link
from ..peers import PEERS, decoded_video
from .regions import x265_with_regions
from .search import Search

SOURCE, LINK, WITH_REGIONS = "Uncompressed", "semlink", "x265 with regions"
USUAL_PEERS = ("JPEG", "JPEG 2000", "x265", WITH_REGIONS)
_VIDEO_DECODERS = {"x264": "h264", "x265": "hevc", WITH_REGIONS: "hevc"}
Case = tuple[str, float]
"""A coder, and the ratio that was asked for."""
SOURCE_CASE: Case = (SOURCE, 1.0)


@dataclass(frozen=True, eq=False)
class Delivery:
    case: Case
    size_bytes: int
    pictures: list[Image]
    """Each pair's left view above its right."""


class Coders:
    def __init__(self, backend: Backend, ratios: Sequence[float], peers: Sequence[str], cache: Path | None) -> None:
        known = {name.lower(): name for name in (*PEERS, WITH_REGIONS)}
        for name in peers:
            if name.lower() not in known:
                raise SemlinkError(f"There is no peer {name!r}. Choose from {', '.join(known.values())}.")
        self._peers = list(dict.fromkeys(known[name.lower()] for name in peers))
        self._backend, self._cache = backend, cache
        self._transmitters = {ratio: Transmitter(ratio=ratio, backend=backend) for ratio in sorted(set(ratios))}
        self._earlier: dict[str, Search] = {}
        self.cases = [SOURCE_CASE, *((name, ratio) for ratio in self._transmitters for name in (LINK, *self._peers))]

    def deliver(self, clip: Clip, starting: Callable[[Case], None]) -> Iterator[Delivery]:
        """The source first, and then the cheapest encodings, from which the dearer searches learn."""
        originals, searches = clip.stacked(), dict[str, Search]()
        starting(SOURCE_CASE)
        yield Delivery(SOURCE_CASE, sum(image.size for image in originals), originals)
        for ratio, transmitter in reversed(self._transmitters.items()):
            starting((LINK, ratio))
            frames, sent_bytes = through_link(transmitter, Receiver(backend=self._backend), clip)
            yield Delivery((LINK, ratio), sent_bytes, list(map(stacked, frames)))
            for name in self._peers:
                starting((name, ratio))
                like = None
                if name == WITH_REGIONS:
                    searches[name] = self._search_with_regions(originals, clip.fps, frames, sent_bytes)
                    like = searches.get("x265")
                elif name not in searches:
                    peer = x265_with_regions([()] * len(originals), 1) if name == "x265" else PEERS[name]
                    searches[name] = Search(peer, originals, clip.fps, self._cache, name)
                coded = searches[name].frames_at(sent_bytes, like or self._earlier.get(name))
                yield Delivery((name, ratio), sum(map(len, coded)), _decoded(name, coded))
        self._earlier = searches

    def _search_with_regions(
        self, originals: list[Image], fps: float, frames: Sequence[ReceivedFrame], sent_bytes: int
    ) -> Search:
        blocks = sum(image[..., 0].size for image in originals) // BLOCK_PX**2
        # In halves, so that a small change in the link's bytes still finds the cache.
        gain = round(2 * key_gain(typical_step(blocks, sent_bytes), key_share=0)) / 2
        regions = list(map(_stacked_boxes, frames))
        about = WITH_REGIONS, gain, [[box.corners for box in boxes] for boxes in regions]
        return Search(x265_with_regions(regions, gain), originals, fps, self._cache, about)


def _stacked_boxes(frame: ReceivedFrame) -> list[Box]:
    left, right = frame.boxes
    return [*left, *(replace(box, y0=box.y0 + len(frame.left), y1=box.y1 + len(frame.left)) for box in right)]


def _decoded(peer: str, coded: Sequence[bytes]) -> list[Image]:
    if peer in _VIDEO_DECODERS:
        return list(decoded_video(_VIDEO_DECODERS[peer], coded).values())
    return [np.asarray(PIL.Image.open(io.BytesIO(data))) for data in coded]
