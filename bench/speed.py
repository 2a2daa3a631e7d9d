"""The short form of the benchmark: a pair's median time at each end, for some backends and for x265."""

from collections.abc import Callable, Sequence

from ..engines.backend import Backend
from .clips import Clip
from .latency.coders import VideoCoder
from .latency.plan import Plan
from .latency.sections.in_memory import LinkPlayer, VideoPlayer, at_equal_bytes, check_one_size, in_turns


def measure_speed(
    clip: Clip,
    backends: Sequence[Backend],
    ratio: float,
    rounds: int,
    progress: Callable[[str], None] = lambda work: None,
) -> dict[str, dict[str, float]]:
    """Return milliseconds a pair by coder and figure: each the median over `rounds` plays of the clip."""
    check_one_size(clip)
    links = [LinkPlayer(f"{backend.name} {backend.precision}", clip, backend, ratio) for backend in backends]
    x265 = VideoPlayer(at_equal_bytes(VideoCoder("x265"), clip, links[0].pair_bytes()), clip)
    *rows, peer = in_turns([*links, x265], Plan(rounds, warm_up=1, progress=progress))
    figures = {
        row.coder: {
            "transmitter_ms": row.transmitter_ms,
            "transmitter_networks_ms": row.networks_ms["transmitter"],
            "receiver_ms": row.receiver_ms,
            "receiver_networks_ms": row.networks_ms["receiver"],
        }
        for row in rows
    }
    figures[peer.coder] = {"transmitter_ms": peer.transmitter_ms}
    return {coder: {name: round(times.p50, 1) for name, times in own.items()} for coder, own in figures.items()}
