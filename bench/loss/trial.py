"""What is shown over a bad network, by semlink and by conventional codecs at the same bytes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ...common.errors import SemlinkError, chosen
from ...common.progress import progress, tracked
from ...engines.backend import Backend
from ...runtime.codec.choice import require_block_codec
from ...runtime.codec.independent.decoder import BlockDecoder
from ...runtime.codec.protocol import WHOLE
from ...runtime.receiver import Receiver
from ...runtime.transport.impairment import Impairments, Trace
from ...runtime.values.frames import Box
from ...runtime.wire.outbound import Allowance
from ...runtime.wire.parity import MAX_LOSS
from ..clips import Clip, stacked, through_link
from ..rate import Rate
from . import rivals
from .scoring import LossRow, Programme, Viewing
from .simulation import Delivery, SimulatedLink

_TOLD = "told the loss"
RICH_CODERS = ("semlink", f"semlink, {_TOLD}", "x265", f"x265 with parity, {_TOLD}")
THIN_CODERS = ("semlink", f"semlink, {_TOLD}", "x264", f"x264 with parity, {_TOLD}")
WITHOUT_PREDECESSOR = ("semlink, no frame before", "semlink, no frame before and no SpyNet")
MAX_SECONDS = 3600
_SETTLING_S = 2.0
"""After the last pair, for what is still on its way."""


@dataclass(frozen=True, kw_only=True)
class Network:
    losses: Sequence[float]
    bursts: Sequence[int] = (1,)
    seeds: int = 1
    round_trip_s: float = 0.04
    one_way: bool = False
    trace: Trace | None = None

    def __post_init__(self) -> None:
        for loss in self.losses:
            if not 0 <= loss <= MAX_LOSS:
                raise SemlinkError(f"A loss must be a share from 0 to {MAX_LOSS:g}, such as 0.1; got {loss:g}.")
        self.impairments(0, 1)

    def impairments(self, loss: float, burst: int) -> Impairments:
        return Impairments(loss=loss, burst=burst, delay_s=self.round_trip_s / 2, trace=self.trace)


def compare_under_loss(
    clip: Clip, backend: Backend, rate: Rate, network: Network, coders: Sequence[str], seconds: float | None = None
) -> Iterator[tuple[LossRow, Viewing]]:
    """Yield each row with its first seed's viewing. The clip plays once, or forth and back for `seconds`."""
    _check(clip, backend, seconds)
    coders = chosen("coder", coders, RICH_CODERS + THIN_CODERS + WITHOUT_PREDECESSOR)

    @cache
    def unimpaired() -> tuple[list[Sequence[Box]], int]:
        frames, size_bytes = through_link(rate.transmitter(backend, clip.fps), Receiver(backend=backend), clip)
        return [frame.boxes[0] for frame in frames], size_bytes

    @cache
    def rival(name: str, told: float) -> rivals.Rival:
        bitrate = rate.bitrate or 8 * unimpaired()[1] * clip.fps / len(clip.pairs)
        if name == "x264":
            return rivals.x264(programme, bitrate, told)
        return rivals.x265(programme, round(bitrate / 8 * programme.frames / clip.fps), told)

    @cache
    def viewing(coder: str, loss: float, burst: int, seed: int) -> Viewing:
        told, impairments = loss if coder.endswith(_TOLD) else None, network.impairments(loss, burst)
        if not coder.startswith("semlink"):
            return rival(coder.split()[0], told or 0).play(programme, impairments, seed)
        link = SimulatedLink(impairments, clip.fps, bitrate=rate.bitrate, one_way=network.one_way, seed=seed)
        settings = rate if told is None else replace(rate, expected_loss=told)
        return _semlink(programme, backend, settings, link, coder)

    frames = len(clip.pairs) if seconds is None else math.ceil(seconds * clip.fps)
    programme = Programme(clip, clip.vehicles or unimpaired()[0], frames)
    cases = list(itertools.product(coders, network.losses, network.bursts))
    for done, (coder, loss, burst) in enumerate(cases):
        progress(f"{coder}, {loss:.0%} lost", done, len(cases))
        viewings = list(map(partial(viewing, coder, loss, burst if loss else 1), range(network.seeds if loss else 1)))
        yield LossRow.of(coder, loss, burst, viewings), viewings[0]
        if loss:
            viewing.cache_clear()


def _check(clip: Clip, backend: Backend, seconds: float | None) -> None:
    require_block_codec(backend.bundle, "the concealment")
    if len({pair.left.shape for pair in clip.pairs}) > 1:
        raise SemlinkError("Loss is measured on a video, but these frames differ in size.")
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise SemlinkError(f"A trial lasts above 0 and up to {MAX_SECONDS} seconds; got {seconds:g}.")


def _semlink(programme: Programme, backend: Backend, rate: Rate, link: SimulatedLink, coder: str) -> Viewing:
    viewing = Viewing(programme)
    with rate.transmitter(backend, link.fps) as transmitter, Receiver(backend=backend) as receiver:
        rebuilder = receiver.rebuilder

        def code(number: int, allowance: Allowance) -> list[bytes]:
            transmitter.budget.follow(allowance)
            pair = programme.pair(number)
            return transmitter.encode(pair.left, pair.right, time_s=number / link.fps)

        def show(delivery: Delivery) -> None:
            if coder in WITHOUT_PREDECESSOR:
                rebuilder.start_afresh()
                assert isinstance(rebuilder.decoder, BlockDecoder)
                rebuilder.decoder.conceals_from_other_view = not coder.endswith("no SpyNet")
            if finish := rebuilder.decode(delivery.frame):
                viewing.show(round(delivery.captured_s * link.fps), stacked(finish(WHOLE)), delivery.delay_s)

        link.start_transmitter(code, programme.frames, transmitter.finish)
        link.start_receiver(receiver.assembler)
        for _ in tracked(f"Seconds of {coder}", range(math.ceil(programme.frames / link.fps + _SETTLING_S))):
            link.run(1, show)
        return viewing.finish(transmitter.budget.bytes)
