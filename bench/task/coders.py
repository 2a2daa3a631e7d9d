"""A run of pairs as each coder delivers it, at the bytes that semlink sent."""

import hashlib
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import PIL

from ...common.errors import SemlinkError
from ...common.files import staged
from ...engines.backend import Backend
from ...runtime.values.frames import Image
from ..clips import Clip, stacked, stacked_boxes
from ..peers import VIDEO_PEERS, WITH_REGIONS, Peer, chosen_peers, peer_for, regions_gain
from ..rate import Rate

SOURCE, LINK = "Uncompressed", "semlink"
USUAL_PEERS = ("JPEG", "JPEG 2000", "x265", "x265 with regions")
Case = tuple[str, float]
"""A coder, and the ratio that was asked for."""
SOURCE_CASE: Case = (SOURCE, 1.0)
_CLOSE_ENOUGH = 0.02
"""In bytes. It is worth about 0.1 dB, and a finer search would take more encodings."""
_MAX_TRIES = 8
_RECIPE = 2
"""To be raised when a peer's settings or the judge's input change, so that nothing older is read from a cache."""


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
            frames, sent_bytes = rate.send(clip, self._backend, **self._settings)
            regions = list(map(stacked_boxes, frames))
            yield Delivery((LINK, ratio), sent_bytes, list(map(stacked, frames)))
            for name in self._peers:
                starting((name, ratio))
                peer, guide = peer_for(name, originals, sent_bytes, regions), self._earlier.get(name)
                if name == "x265":
                    # With no regions, this only smooths the steps in which its size moves.
                    peer = VIDEO_PEERS[name].with_regions([()] * len(originals), 1).peer
                if name in WITH_REGIONS:
                    corners = [[box.corners for box in boxes] for boxes in regions]
                    about = name, regions_gain(originals, sent_bytes), corners
                    searches[name] = Search(peer, originals, clip.fps, self._cache, about)
                    guide = searches.get(WITH_REGIONS[name], guide)
                elif name not in searches:
                    searches[name] = Search(peer, originals, clip.fps, self._cache, name)
                coded = searches[name].frames_at(sent_bytes, guide)
                yield Delivery((name, ratio), sum(map(len, coded)), peer.decoded(coded, originals[0].shape))
        self._earlier = searches


def fingerprint(images: Sequence[Image], *about: object) -> str:
    digest = hashlib.sha256(repr((_RECIPE, about, [image.shape for image in images])).encode())
    for image in images:
        digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()[:32]


class Search:
    """Drives one peer to several sizes of one run of pictures. Each encoding informs the next, and may be cached.

    `about` is whatever else decides its output.
    """

    def __init__(self, peer: Peer, images: Sequence[Image], fps: float, cache: Path | None, about: object) -> None:
        self._peer, self._images, self._fps = peer, images, fps
        self._raw_bytes = sum(image.size for image in images)
        self._folder = cache and cache / "coded" / fingerprint(images, about, fps, av.__version__, PIL.__version__)
        stored = sorted(self._folder.glob("at *.npz")) if self._folder else []
        self._tried = {float(path.stem.removeprefix("at ")): _read_frames(path) for path in stored}

    def frames_at(self, target_bytes: int, like: "Search | None" = None) -> Sequence[bytes]:
        """The nearest to the target. `like`, a search with similar pictures or a similar peer, guides the tries."""
        ratio, (finest, coarsest) = self._raw_bytes / target_bytes, self._peer.coarseness
        for _ in range(_MAX_TRIES):
            if self._tried and abs(self._miss(self._nearest(ratio), ratio)) < _CLOSE_ENOUGH:
                break
            setting = round(min(max(self.setting_for(ratio, like), finest), coarsest), 3)
            if setting in self._tried:
                break
            self._code(setting)
        return self._tried[self._nearest(ratio)]

    def setting_for(self, ratio: float, like: "Search | None" = None) -> float:
        """What is expected, corrected by how far that was off at the ratios that have been reached."""
        expected = like.setting_for if like else self._peer.first_guess
        reached = sorted((self._miss(setting, ratio), setting) for setting in self._tried)
        errors = [setting - expected(ratio * math.exp(miss)) for miss, setting in reached]
        return expected(ratio) + (float(np.interp(0, [miss for miss, _ in reached], errors)) if reached else 0.0)

    def _nearest(self, ratio: float) -> float:
        return min(self._tried, key=lambda setting: abs(self._miss(setting, ratio)))

    def _miss(self, setting: float, ratio: float) -> float:
        return math.log(self._raw_bytes / sum(map(len, self._tried[setting])) / ratio)

    def _code(self, setting: float) -> None:
        self._tried[setting] = frames = self._peer.code(self._images, self._fps, setting).video_frames
        if self._folder:
            with staged(self._folder / f"at {float(setting)}.npz") as scratch:
                np.savez(scratch, *(np.frombuffer(frame, np.uint8) for frame in frames))


def _read_frames(path: Path) -> Sequence[bytes]:
    try:
        with np.load(path) as arrays:
            return [array.tobytes() for array in arrays.values()]
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise SemlinkError(f"{path} is damaged. Delete it: it is only a cache.") from error
