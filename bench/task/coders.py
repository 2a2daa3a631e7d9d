"""A run of pairs as each coder delivers it, at the bytes that semlink sent."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from ...engines.backend import Backend
from ...runtime.receiver import Receiver
from ...runtime.values.frames import Image
from ..clips import Clip, stacked, stacked_boxes, through_link
from ..peers import PEERS, VIDEO_PEERS, WITH_REGIONS, chosen_peers, regions_gain
from ..rate import Rate
from .search import Search

SOURCE, LINK = "Uncompressed", "semlink"
USUAL_PEERS = ("JPEG", "JPEG 2000", "x265", "x265 with regions")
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
    def __init__(
        self, backend: Backend, rates: Mapping[float, Rate], peers: Sequence[str], cache: Path | None, **settings: Any
    ) -> None:
        """Each rate goes by the ratio that it amounts to. `settings` are the transmitter's."""
        self.rates, self._settings = dict(sorted(rates.items())), settings
        self._peers, self._backend, self._cache = chosen_peers(peers), backend, cache
        self._earlier: dict[str, Search] = {}
        self.cases = [SOURCE_CASE, *((name, ratio) for ratio in self.rates for name in (LINK, *self._peers))]

    def deliver(self, clip: Clip, starting: Callable[[Case], None]) -> Iterator[Delivery]:
        """The source first, and then the cheapest encodings, from which the dearer searches learn."""
        originals, searches = clip.stacked(), dict[str, Search]()
        starting(SOURCE_CASE)
        yield Delivery(SOURCE_CASE, sum(image.size for image in originals), originals)
        for ratio, rate in reversed(self.rates.items()):
            starting((LINK, ratio))
            ends = rate.transmitter(self._backend, clip.fps, **self._settings), Receiver(backend=self._backend)
            frames, sent_bytes = through_link(*ends, clip)
            yield Delivery((LINK, ratio), sent_bytes, list(map(stacked, frames)))
            for name in self._peers:
                starting((name, ratio))
                codec, like = VIDEO_PEERS.get(WITH_REGIONS.get(name, name)), None
                if codec and name in WITH_REGIONS:
                    regions, gain = list(map(stacked_boxes, frames)), regions_gain(originals, sent_bytes)
                    about = name, gain, [[box.corners for box in boxes] for boxes in regions]
                    peer, like = codec.with_regions(regions, gain).peer, searches.get(WITH_REGIONS[name])
                    searches[name] = Search(peer, originals, clip.fps, self._cache, about)
                elif name not in searches:
                    peer = (
                        codec.with_regions([()] * len(originals), 1).peer if codec and name == "x265" else PEERS[name]
                    )
                    searches[name] = Search(peer, originals, clip.fps, self._cache, name)
                coded = searches[name].frames_at(sent_bytes, like or self._earlier.get(name))
                pictures = codec.decoded(coded, originals[0].shape) if codec else list(map(_still, coded))
                yield Delivery((name, ratio), sum(map(len, coded)), pictures)
        self._earlier = searches


def _still(data: bytes) -> Image:
    return np.asarray(PIL.Image.open(io.BytesIO(data)))
