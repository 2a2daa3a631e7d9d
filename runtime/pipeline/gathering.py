"""A link's packets, gathered into coded frames."""

import logging
from collections.abc import Callable, Iterator

from ...common.plurals import counted
from ..support.clock import steady_time_s
from ..transport.recording import RecordingReader
from ..transport.udp import UdpListener
from ..wire.assembly import Assembler, CodedFrame
from ..wire.inbound import Gatherer, Inbound

_log = logging.getLogger(__name__)


def recorded_frames(inlet: RecordingReader, assembler: Assembler) -> Iterator[CodedFrame]:
    count = counted_bytes = 0
    for packet in inlet.packets():
        assembler.counts.bytes += inlet.overhead_bytes - counted_bytes
        counted_bytes = inlet.overhead_bytes
        for frame in assembler.push(packet):
            count += bool(frame.picture)
            yield frame
        assembler.raise_if_foreign()
    # The last frame of a cut-off file stays behind in the assembler, unless it is whole.
    if count and not assembler.ended:
        warn_cut_off(inlet.name, count)


def warn_cut_off(name: str, count: int) -> None:
    _log.warning("%s is cut off. Its %s read.", name, counted(count, "whole frame was", "whole frames were"))


def live_frames(
    inlet: UdpListener, assembler: Assembler, idle_timeout_s: float | None, wanted: Callable[[], bool]
) -> Iterator[CodedFrame]:
    """`wanted` is asked after every read. A foreign stream is an error, unless that takes the refusals."""
    gatherer, heard_s, told = Gatherer(inlet.inbound, assembler), steady_time_s(), set[str]()
    is_over = False
    while not is_over:
        packets, now_s = inlet.read(assembler.deadline_s)
        frames = gatherer.push(packets, now_s)
        heard_s = steady_time_s() if gatherer.is_heard else heard_s
        have_ended = assembler.ended and not inlet.inbound.is_anyone_sending(now_s)
        is_over = not wanted() or (have_ended if idle_timeout_s is None else now_s - heard_s > idle_timeout_s)
        assembler.raise_if_foreign()
        frames += gatherer.flush() if is_over else []
        for cause in set(refusal_causes(inlet.inbound)) - told:
            told.add(cause)
            _log.warning("%s", cause)
        yield from frames


def refusal_causes(inbound: Inbound) -> Iterator[str]:
    """The mistakes in setting up a link that its refusals point to."""
    refusals, has_key = inbound.refusals, inbound.has_key
    if refusals.unopened and has_key:
        yield "Packets came that this key does not open. They are forged, damaged, or sealed with another key."
    if refusals.unopened and not has_key:
        yield "Encrypted packets came. Give --key-file the transmitter's key."
    if refusals.unsealed:
        yield "Packets came that are not encrypted. Give the transmitter the same --key-file."
    if refusals.unanswered and not inbound.is_one_way:
        yield (
            "Packets came from a transmitter that answers no report, so they may be a replay. If the link is one-way, "
            "start this receiver again, with --one-way."
        )
    if refusals.seen_before:
        yield "Packets came from a run that this machine has received before. They are a replay, and are not shown."
