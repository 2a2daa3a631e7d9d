"""Each coder's two ends, flat out and with no network between them."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from ...runtime.receiver import Receiver
from ...runtime.values.frames import Image, StereoPair
from ..clips import Clip, stacked
from ..peers import VideoDecoder, VideoEncoder
from .coders import Coder, LinkCoder, VideoCoder
from .plan import LONGEST_TURN_S, Plan, quality_of
from .report import LinkRow, Times

_SIDES = ("transmitter", "receiver")


class _Player:
    def __init__(self, coder: Coder, clip: Clip, stack: ExitStack) -> None:
        self.coder, self.name = coder, coder.name
        self._clip, self._is_per_frame = clip, True
        self._sizes_bytes: list[int] = []
        self._rebuilt: dict[int, Image] = {}
        if isinstance(coder, LinkCoder):
            self._transmitter = stack.enter_context(coder.transmitter(clip.fps))
            self._receiver = stack.enter_context(Receiver(backend=coder.open()))

    def turn(self, warm_up: int = 0) -> dict[str, list[float]]:
        frames = warm_up or len(self._clip.pairs)
        self._sizes_bytes, self._rebuilt, times_s = [], {}, defaultdict[str, list[float]](list)
        end_s, places = time.perf_counter() + LONGEST_TURN_S, (at % len(self._clip.pairs) for at in range(frames))
        pairs = ((at, self._clip.pairs[at]) for at in places if not at or time.perf_counter() < end_s)
        timed = self._video(self.coder, pairs) if isinstance(self.coder, VideoCoder) else self._link(pairs)
        for name, taken_s in timed:
            times_s[name].append(taken_s)
        return times_s

    def row(self, times: dict[str, Times]) -> LinkRow:
        pair_bytes = statistics.fmean(self._sizes_bytes)
        return LinkRow(
            coder=self.coder.name,
            quality=quality_of(self._clip, self._rebuilt, pair_bytes, untrained=self.coder.untrained),
            transmitter_ms=times.pop("transmitter"),
            receiver_ms=times.pop("receiver"),
            is_per_frame=self._is_per_frame,
            networks_ms={side: times.pop(f"{side} networks") for side in _SIDES if f"{side} networks" in times},
            stages_ms=times,
        )

    def _link(self, pairs: Iterator[tuple[int, StereoPair]]) -> Iterator[tuple[str, float]]:
        for place, pair in pairs:
            before_s, start_s = self._busy_s(), time.perf_counter()
            packets = self._transmitter.encode(pair.left, pair.right)
            sent_s = time.perf_counter()
            self._sizes_bytes.append(sum(map(len, packets)))
            for frame in [frame for packet in packets for frame in self._receiver.push(packet)]:
                yield from (("receiver", time.perf_counter() - sent_s), ("transmitter", sent_s - start_s))
                yield from ((name, busy_s - before_s.get(name, 0)) for name, busy_s in self._busy_s().items())
                self._rebuilt[place] = stacked(frame)

    def _busy_s(self) -> dict[str, float]:
        runners = self._transmitter.networks.runners, self._receiver.networks.runners
        busy_s = {name: runner.busy_s for own in runners for name, runner in own.items()}
        return busy_s | {f"{side} networks": own.busy_s for side, own in zip(_SIDES, runners, strict=True)}

    def _video(self, coder: VideoCoder, pairs: Iterator[tuple[int, StereoPair]]) -> Iterator[tuple[str, float]]:
        """Each play is a stream of its own, as in the search for its setting. Opening the codec is not timed."""
        encoder = VideoEncoder(coder.codec, stacked(self._clip.pairs[0]).shape, self._clip.fps, coder.coarseness)
        coded, times_s = list[bytes](), []
        for image in (stacked(pair) for _, pair in pairs):
            start_s = time.perf_counter()
            coded += encoder.encode(image)
            times_s.append(time.perf_counter() - start_s)
            self._is_per_frame &= len(coded) == len(times_s)
        start_s = time.perf_counter()
        coded += encoder.encode(None)
        mean_s = (sum(times_s) + time.perf_counter() - start_s) / max(len(coded), 1)
        yield from (("transmitter", each) for each in (times_s if self._is_per_frame else [mean_s]))
        decoder, self._sizes_bytes = VideoDecoder(coder.codec.decoder, threads=0), list(map(len, coded))
        for number, data in enumerate(coded):
            start_s = time.perf_counter()
            self._rebuilt |= decoder.decode(number, data)
            yield "receiver", time.perf_counter() - start_s
        self._rebuilt |= decoder.decode(len(coded), None)


def measure_link(coders: Sequence[Coder], clip: Clip, plan: Plan) -> list[LinkRow]:
    with ExitStack() as stack:
        players = [_Player(coder, clip, stack) for coder in coders]
        return list(map(_Player.row, players, plan.in_turns(players)))
