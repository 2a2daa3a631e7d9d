"""Each coder's two ends, flat out and with no network between them. Coders take turns, so all meet the same machine."""

import statistics
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from ....common.errors import SemlinkError
from ....engines.backend import Backend
from ....runtime.receiver import Receiver
from ....runtime.values.frames import Image
from ...clips import Clip, stacked
from ...peers import VideoDecoder, VideoEncoder, nearest_setting
from ...rate import Rate
from ..coders import Coder, LinkCoder, VideoCoder
from ..plan import LONGEST_TURN_S, Plan
from ..results.report import LinkRow, Times
from ..scoring import quality_of

_Samples = defaultdict[str, list[float]]
_SIDES = ("transmitter", "receiver")


class Player(ABC):
    def __init__(self, name: str, clip: Clip, *, untrained: bool = False) -> None:
        self.name, self.is_per_frame = name, True
        self._sizes_bytes: list[int] = []
        self._clip, self._untrained = clip, untrained
        self._rebuilt: dict[int, Image] = {}
        self._rounds: list[_Samples] = []

    def warm_up(self, frames: int) -> None:
        self._play(frames, defaultdict(list))

    def pair_bytes(self) -> float:
        """Play the clip untimed, and return the mean size of a pair."""
        self.warm_up(len(self._clip.pairs))
        return statistics.fmean(self._sizes_bytes)

    def take_turn(self) -> None:
        self._rounds.append(defaultdict(list))
        self._play(len(self._clip.pairs), self._rounds[-1])

    def row(self) -> LinkRow:
        times = {name: Times.of([samples[name] for samples in self._rounds]) for name in list(self._rounds[0])}
        pair_bytes = statistics.fmean(self._sizes_bytes)
        return LinkRow(
            coder=self.name,
            quality=quality_of(self._clip, self._rebuilt, pair_bytes, untrained=self._untrained),
            transmitter_ms=times.pop("transmitter"),
            receiver_ms=times.pop("receiver"),
            is_per_frame=self.is_per_frame,
            networks_ms={side: times.pop(f"{side} networks") for side in _SIDES if f"{side} networks" in times},
            stages_ms=times,
        )

    def close(self) -> None:  # noqa: B027 - a video codec holds nothing between plays.
        pass

    @abstractmethod
    def _play(self, frames: int, samples_s: _Samples) -> None: ...

    def _places(self, frames: int) -> Iterator[int]:
        self._sizes_bytes, self._rebuilt = [], {}
        end_s = time.perf_counter() + LONGEST_TURN_S
        for number in range(frames):
            yield number % len(self._clip.pairs)
            if time.perf_counter() > end_s:
                return


class LinkPlayer(Player):
    def __init__(self, name: str, clip: Clip, backend: Backend, rate: Rate) -> None:
        super().__init__(name, clip, untrained=backend.bundle.manifest.untrained)
        self._transmitter, self._receiver = rate.transmitter(backend, clip.fps), Receiver(backend=backend)

    def close(self) -> None:
        self._transmitter.close()
        self._receiver.close()

    def _play(self, frames: int, samples_s: _Samples) -> None:
        for place in self._places(frames):
            pair, before_s = self._clip.pairs[place], self._busy_s()
            start_s = time.perf_counter()
            packets = self._transmitter.encode(pair.left, pair.right)
            sent_s = time.perf_counter()
            self._sizes_bytes.append(sum(map(len, packets)))
            if not packets:
                continue
            (frame,) = (frame for packet in packets for frame in self._receiver.push(packet))
            samples_s["receiver"].append(time.perf_counter() - sent_s)
            samples_s["transmitter"].append(sent_s - start_s)
            for name, busy_s in self._busy_s().items():
                samples_s[name].append(busy_s - before_s[name])
            self._rebuilt[place] = stacked(frame)

    def _busy_s(self) -> dict[str, float]:
        ends = self._transmitter, self._receiver
        busy_s = {name: runner.busy_s for end in ends for name, runner in end.networks.runners.items()}
        return busy_s | {
            f"{side} networks": end.networks.runners.busy_s for side, end in zip(_SIDES, ends, strict=True)
        }


class VideoPlayer(Player):
    """Each play is a stream of its own, as in the search for its setting. Opening the codec is not timed."""

    def __init__(self, coder: VideoCoder, clip: Clip) -> None:
        super().__init__(coder.name, clip)
        self._coder, self._images = coder, clip.stacked()

    def _play(self, frames: int, samples_s: _Samples) -> None:
        encoder = VideoEncoder(self._coder.codec, self._images[0].shape, self._clip.fps, self._coder.coarseness)
        coded, times_s = list[bytes](), []
        for image in (self._images[place] for place in self._places(frames)):
            start_s = time.perf_counter()
            coded += encoder.encode(image)
            times_s.append(time.perf_counter() - start_s)
            self.is_per_frame &= len(coded) == len(times_s)
        start_s = time.perf_counter()
        coded += encoder.encode(None)
        whole_s = sum(times_s) + time.perf_counter() - start_s
        samples_s["transmitter"] = times_s if self.is_per_frame else [whole_s / max(len(coded), 1)]
        decoder = VideoDecoder(self._coder.codec.decoder, threads=0)
        for number, data in enumerate(coded):
            start_s = time.perf_counter()
            self._rebuilt |= decoder.decode(number, data)
            samples_s["receiver"].append(time.perf_counter() - start_s)
        self._rebuilt |= decoder.decode(len(coded), None)
        self._sizes_bytes = list(map(len, coded))


def check_one_size(clip: Clip, advice: str = "") -> None:
    if len({pair.left.shape for pair in clip.pairs}) > 1:
        raise SemlinkError(f"Timing needs frames of one size, and this source has several.{advice}")


def at_equal_bytes(coder: VideoCoder, clip: Clip, pair_bytes: float) -> VideoCoder:
    coarseness, _ = nearest_setting(coder.codec.peer, clip.stacked(), clip.fps, round(pair_bytes * len(clip.pairs)))
    return VideoCoder(coder.name, coarseness)


def in_turns(players: Sequence[Player], plan: Plan) -> list[LinkRow]:
    with ExitStack() as stack:
        for player in players:
            stack.enter_context(closing(player))
            plan.progress(f"Warming up {player.name}")
            player.warm_up(plan.warm_up)
        for number in range(plan.rounds):
            for player in players:
                plan.progress(f"Round {number + 1} of {plan.rounds}: {player.name}")
                player.take_turn()
        return [player.row() for player in players]


def player_for(coder: Coder, clip: Clip) -> Player:
    if isinstance(coder, LinkCoder):
        return LinkPlayer(coder.name, clip, coder.open(), coder.rate)
    return VideoPlayer(coder, clip)
