"""The receive loop: gathering, rebuilding and writing, overlapped."""

import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ..outputs.sinks import open_sink
from ..receiver import Receiver
from ..sound.generation.joining import Sound
from ..support.clock import steady_time_s
from ..support.read_ahead import Ahead
from ..transport.keys import KeyFile, read_key
from ..transport.links import Link, open_inlet
from ..transport.recorder import recorded_to
from ..transport.recording import RecordingReader
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from ..wire.assembly import Assembler, CodedFrame
from ..wire.inbound import Refusals

_BACKLOG_FRAMES = 8
"""A live receiver that falls further behind than this drops its oldest frames."""
_log = logging.getLogger(__name__)


def receive(
    receiver: Receiver,
    link: Link,
    out: str | os.PathLike[str] | None = None,
    *,
    frames: int | None = None,
    idle_timeout_s: float | None = None,
    key_file: KeyFile | None = None,
    two_way: bool = False,
    insecure: bool = False,
    record: str | os.PathLike[str] | None = None,
    stop: threading.Event | None = None,
    on_listening: Callable[[str], None] = lambda link: None,
    on_frame: Callable[[ReceivedFrame], None] = lambda frame: None,
    on_sound: Callable[[Sound], None] = lambda sound: None,
) -> None:
    """Rebuild the stream from `udp://HOST:PORT` or `FILE.sem` into `out`, a folder or a video, and `on_frame`.

    It ends after `frames`, when `stop` is set, or when the transmitter has finished. With `idle_timeout_s`, a live link
    ends after that long without a usable packet instead. `on_listening` is given a live link's bound address.
    A receiver's sound goes to `out` too, and to `on_sound`.

    With `key_file`, only packets sealed with that key are used; with `two_way` too, only those of a transmitter that
    answers. With no key, listening beyond loopback gives a warning unless `insecure`. `record` names a `.sem` file
    that gets the stream as it was received.
    """
    stop, leaving = stop or threading.Event(), threading.Event()
    with ExitStack() as stack:
        key = read_key(key_file)
        inlet = open_inlet(link, key, two_way=two_way)
        stack.enter_context(inlet)
        udp = inlet if isinstance(inlet, UdpListener) else None
        if udp and not (udp.is_loopback or key or insecure):
            _log.warning("Anyone who can reach %s can forge its pictures. Give key_file, or insecure=True.", udp.name)
        receiver._link_report = {"encrypted": bool(key), **({"receive_buffer_bytes": udp.buffer_bytes} if udp else {})}
        listener = receiver._sound
        extras = {"sound": listener is not None, "objects": receiver._watcher.finds_objects}
        sink = None if out is None else stack.enter_context(open_sink(Path(out), **extras))
        if listener:
            listener.live = udp is not None

        def hand_on_sound(*, finish: bool) -> None:
            for sound in receiver.take_sound(finish=finish) if listener else ():
                if sink:
                    sink.sound(sound.samples, sound.time_s)
                on_sound(sound)

        def wanted() -> bool:
            return not (stop.is_set() or leaving.is_set())

        assembler = receiver._assembler
        if record is not None:
            if Path(record).resolve() == Path(link).resolve():
                raise SemlinkError(f"{record} is being read. Record to another name.")
            stack.enter_context(recorded_to(Path(record), assembler))
        if isinstance(inlet, UdpListener):
            gathered = _live(inlet, assembler, idle_timeout_s, wanted, has_key=bool(key))
        else:
            gathered = _recorded(inlet, assembler)
        # The two halves of `Receiver.push` get a thread each, so the socket is drained while a frame is rebuilt.
        coded = stack.enter_context(Ahead(itertools.islice(gathered, frames), _BACKLOG_FRAMES, live=udp is not None))
        rebuilding = (
            (frame.header.stream_id, receiver._rebuild(frame))
            for frame in itertools.takewhile(lambda _: wanted(), coded)
        )
        rebuilt = stack.enter_context(Ahead(rebuilding, 2))
        stack.callback(leaving.set)
        if udp:
            on_listening(udp.name)
        count = 0
        for stream_id, frame in rebuilt:
            if sink:
                sink.frame(frame)
            if udp and (offset := udp.inbound.offsets.get(stream_id)):
                receiver._note_output(frame, offset, steady_time_s())
            on_frame(frame)
            hand_on_sound(finish=False)
            count += 1
        hand_on_sound(finish=True)
        receiver._dropped_frames += coded.dropped
    if not count and not stop.is_set():
        advice = "It is cut off or damaged."
        if udp:
            advice = next(_causes(udp.inbound.refusals, bool(key)), "Check the transmitter's --to, and the firewall.")
        raise SemlinkError(f"No frame came from {inlet.name}. {advice}")


def _recorded(inlet: RecordingReader, assembler: Assembler) -> Iterator[CodedFrame]:
    count = counted_bytes = 0
    for packet in inlet.packets():
        assembler.counts.bytes += inlet.overhead_bytes - counted_bytes
        counted_bytes = inlet.overhead_bytes
        for frame in assembler.push(packet):
            count += 1
            yield frame
    # The last frame of a cut-off file stays behind in the assembler, unless it is whole.
    if count and not assembler.ended:
        _log.warning("%s is cut off. Its %s read.", inlet.name, counted(count, "whole frame was", "whole frames were"))


def _live(
    inlet: UdpListener, assembler: Assembler, idle_timeout_s: float | None, wanted: Callable[[], bool], *, has_key: bool
) -> Iterator[CodedFrame]:
    counts, inbound = assembler.counts, inlet.inbound
    heard_s, told = steady_time_s(), set[str]()
    while True:
        before = inbound.overhead_bytes, inbound.refusals.rejected, inbound.refusals.replayed
        packets, now_s = inlet.read(assembler.deadline_s)
        used_bytes = counts.bytes
        frames = [frame for packet in packets for frame in assembler.push(packet, now_s)] + assembler.expire(now_s)
        if counts.bytes != used_bytes:
            heard_s = steady_time_s()
        is_over = not wanted() or (assembler.ended if idle_timeout_s is None else now_s - heard_s > idle_timeout_s)
        if is_over:
            inbound.drop_held()
        counts.bytes += inbound.overhead_bytes - before[0]
        counts.rejected += inbound.refusals.rejected - before[1]
        counts.late += inbound.refusals.replayed - before[2]
        for cause in set(_causes(inbound.refusals, has_key)) - told:
            told.add(cause)
            _log.warning("%s", cause)
        yield from frames
        if is_over:
            break
    yield from assembler.flush()


def _causes(refusals: Refusals, has_key: bool) -> Iterator[str]:
    """The mistakes in setting up a link that its refusals point to."""
    if refusals.unopened and has_key:
        yield "Packets came that this key does not open. They are forged, damaged, or sealed with another key."
    if refusals.unopened and not has_key:
        yield "Encrypted packets came. Give --key-file the transmitter's key."
    if refusals.unsealed:
        yield "Packets came that are not encrypted. Give the transmitter the same --key-file."
    if refusals.unanswered:
        yield (
            "Packets came from a transmitter that answers no report, so they may be a replay. If the link is one-way, "
            "start this receiver again, without --two-way."
        )
