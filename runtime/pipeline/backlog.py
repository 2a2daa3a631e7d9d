"""What a receiver does when it falls behind: first less for each frame, and only then fewer frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from ..support.read_ahead import Ahead
from ..values.frames import ReceivedFrame

MAX_BACKLOG_FRAMES = 8
"""Past this many decoded frames that wait to be finished, a live receiver drops the oldest."""
HURRY_FRAMES = 3
"""From when this many wait until none does, it hurries."""
Decoded = Iterable[Callable[[bool], ReceivedFrame | None]]
"""For each frame, what finishes it, or gives None if that fails."""


class Tally(Protocol):
    dropped_frames: int
    hurried_frames: int


@contextmanager
def finished(decoded: Decoded, live: Tally | None) -> Iterator[Iterator[ReceivedFrame]]:
    """Decode in a thread, and finish each frame as it is drawn. Without `live`, decoding waits and nothing is lost."""

    def note_drop() -> None:
        assert live
        live.dropped_frames += 1

    def frames() -> Iterator[ReceivedFrame]:
        hurried = False
        for finish in backlog:
            if live:
                hurried = backlog.waiting >= (1 if hurried else HURRY_FRAMES)
                live.hurried_frames += hurried
            if frame := finish(hurried):
                yield frame

    with Ahead(decoded, MAX_BACKLOG_FRAMES, live=bool(live), on_drop=note_drop) as backlog:
        yield frames()
