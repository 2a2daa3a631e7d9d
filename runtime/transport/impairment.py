"""A seeded model of a bad network. It owns no socket or clock: the caller gives it datagrams and the time."""

import bisect
import heapq
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import SemlinkError

MAX_HELD_DATAGRAMS = 50_000
MAX_DELAY_S = 60.0
MAX_TRACE_BYTES = 64 * 2**20
_CHANCE_BYTES, _IP_HEADER_BYTES = 1500, 28
Capacities = Sequence[tuple[float, float]]
"""Seconds after the first datagram, and the bits a second from then on, in order."""


class Loss:
    """Says of one packet after another whether it is lost, so that `share` of them are in the long run.

    With a `burst` of 1, each is lost on its own. Otherwise they go exactly `burst` at a time or, if the bursts are
    `varied`, that many on average (Gilbert's model).
    """

    def __init__(self, share: float, burst: int = 1, *, varied: bool = False, seed: int = 0) -> None:
        if not 0 <= share <= 1:
            raise SemlinkError(f"The loss must be a share from 0 to 1, such as 0.1; got {share:g}.")
        if burst < 1:
            raise SemlinkError(f"A burst is 1 packet or more; got {burst}.")
        if burst > 1 and share > burst / (burst + 1):
            raise SemlinkError(
                f"Bursts of {burst}, with a packet between them, lose at most {burst / (burst + 1):.2f}."
            )
        self._share, self._burst, self._varied = share, burst, varied
        self._random = random.Random(seed)
        self._run = 0

    def is_lost(self) -> bool:
        draw = self._random.random()
        if self._burst == 1:
            return draw < self._share
        if not self._run:
            lost = draw < self._share / (self._burst * (1 - self._share))
        else:
            lost = draw >= 1 / self._burst if self._varied else self._run < self._burst
        self._run = self._run + 1 if lost else 0
        return lost


@dataclass(frozen=True, eq=False)
class Trace:
    """A recorded link, as Mahimahi writes one: each time is a chance for 1,500 bytes to pass. It repeats at its end."""

    times_ms: Sequence[int]

    @classmethod
    def read(cls, path: Path) -> "Trace":
        if not path.is_file() or path.stat().st_size > MAX_TRACE_BYTES:
            raise SemlinkError(f"There is no trace of at most {MAX_TRACE_BYTES >> 20} MB at {path}.")
        form = "Each line of a trace is the whole millisecond at which 1,500 bytes may pass, in rising order"
        times_ms = [0]
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if not (text := line.strip()):
                continue
            if not (text.isdecimal() and len(text) < 10 and int(text) >= times_ms[-1]):
                raise SemlinkError(f"{form}. Line {number} of {path} is {text[:20]!r}.")
            times_ms.append(int(text))
        if not times_ms[-1]:
            raise SemlinkError(f"{form}. {path} has none after 0.")
        return cls(times_ms[1:])

    @property
    def duration_s(self) -> float:
        return self.times_ms[-1] / 1e3

    def bytes_before(self, time_s: float) -> int:
        laps, rest_ms = divmod(1e3 * time_s, self.times_ms[-1])
        return _CHANCE_BYTES * (int(laps) * len(self.times_ms) + bisect.bisect_left(self.times_ms, rest_ms))

    def time_of(self, total_bytes: int) -> float:
        """When that many can have passed."""
        laps, chance = divmod((total_bytes - 1) // _CHANCE_BYTES, len(self.times_ms))
        return laps * self.duration_s + self.times_ms[chance] / 1e3


@dataclass(frozen=True, kw_only=True)
class Impairments:
    loss: float = 0.0
    burst: int = 1
    varied_bursts: bool = False
    duplicate: float = 0.0
    """The share of datagrams that arrive twice."""
    reorder: float = 0.0
    """The share that are held back by `reorder_s`, so that later ones overtake them."""
    reorder_s: float = 0.01
    delay_s: float = 0.0
    jitter_s: float = 0.0
    """A further delay, evenly from none to this much. It keeps the order."""
    capacity_bps: float = math.inf
    capacities: Capacities = ()
    trace: Trace | None = None
    """It takes the place of the capacity, begins with the first datagram, and carries IP's and UDP's headers too."""
    queue_s: float = 0.5
    """A datagram that would wait longer than this for the capacity is dropped."""

    def __post_init__(self) -> None:
        for name, share in (("duplicate", self.duplicate), ("reorder", self.reorder)):
            if not 0 <= share <= 1:
                raise SemlinkError(f"The share to {name} must be from 0 to 1, such as 0.1; got {share:g}.")
        for time_s in (self.reorder_s, self.delay_s, self.jitter_s, self.queue_s):
            if not 0 <= time_s <= MAX_DELAY_S:
                raise SemlinkError(f"A delay must be from 0 to {1e3 * MAX_DELAY_S:g} ms; got {1e3 * time_s:g}.")
        if not self.capacity_bps > 0:
            raise SemlinkError(f"The capacity must be above 0; got {self.capacity_bps:g}.")

    @property
    def way_back(self) -> "Impairments":
        """Alike, but with no limit on capacity."""
        return replace(self, capacity_bps=math.inf, capacities=(), trace=None)


@dataclass
class ChannelCounts:
    packets: int = 0
    lost: int = 0
    overflowed: int = 0
    """Dropped by the full queue."""
    duplicated: int = 0
    reordered: int = 0


class Channel:
    """One direction of a path: a queue that drains at the capacity, then loss, then delay."""

    def __init__(self, impairments: Impairments, seed: int = 0) -> None:
        self.counts = ChannelCounts()
        self.capacity_bps = impairments.capacity_bps
        """It may be changed at any time. What is already queued keeps its time."""
        self._impairments = impairments
        self._loss = Loss(impairments.loss, impairments.burst, varied=impairments.varied_bursts, seed=seed)
        self._random = random.Random(f"timing {seed}")
        self._held: list[tuple[float, int, bytes]] = []
        self._order = itertools.count()
        self._drained_s = self._arrival_s = -math.inf
        self._first_s, self._traced_bytes = math.inf, 0

    @property
    def deadline_s(self) -> float:
        """When the next datagram arrives."""
        return self._held[0][0] if self._held else math.inf

    def push(self, datagram: bytes, now_s: float) -> None:
        impairments, counts = self._impairments, self.counts
        counts.packets += 1
        # Every datagram makes the same draws, so that a seed treats it alike whatever the timing.
        lost, jitter, reorder, duplicate = self._loss.is_lost(), *(self._random.random() for _ in range(3))
        if len(self._held) >= MAX_HELD_DATAGRAMS or not self._queue(len(datagram), now_s):
            counts.overflowed += 1
            return
        if lost:
            counts.lost += 1
            return
        self._arrival_s = max(self._arrival_s, self._drained_s + impairments.delay_s + jitter * impairments.jitter_s)
        reordered, duplicated = reorder < impairments.reorder, duplicate < impairments.duplicate
        counts.reordered += reordered
        counts.duplicated += duplicated
        arrival_s = self._arrival_s + reordered * impairments.reorder_s
        for _ in range(1 + duplicated):
            heapq.heappush(self._held, (arrival_s, next(self._order), datagram))

    def arrived(self, now_s: float) -> list[bytes]:
        datagrams = []
        while self._held and self.deadline_s <= now_s:
            datagrams.append(heapq.heappop(self._held)[2])
        return datagrams

    def _queue(self, size_bytes: int, now_s: float) -> bool:
        """Whether it gets through."""
        self._first_s = min(self._first_s, now_s)
        for start_s, capacity_bps in self._impairments.capacities:
            if start_s <= now_s - self._first_s:
                self.capacity_bps = capacity_bps
        if trace := self._impairments.trace:
            passed_bytes = max(self._traced_bytes, trace.bytes_before(now_s - self._first_s))
            passed_bytes += size_bytes + _IP_HEADER_BYTES
            served_s = drained_s = self._first_s + trace.time_of(passed_bytes)
        else:
            passed_bytes, served_s = 0, max(self._drained_s, now_s)
            drained_s = served_s + 8 * size_bytes / self.capacity_bps
        if served_s - now_s > self._impairments.queue_s:
            return False
        self._drained_s, self._traced_bytes = drained_s, passed_bytes
        return True
