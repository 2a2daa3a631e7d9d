"""Receiving packets, from UDP or a recording, into files and callbacks. A server has a session for each stream."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule
from ...common.plurals import counted
from ..codec.protocol import HURRIED
from ..outputs.sinks import MOST_CAMERAS, Out, named_for, open_sink
from ..receiver import Receiver
from ..sound.generation.joining import Sound
from ..support.clock import steady_time_s
from ..support.events import Warnings
from ..transport.keys import KeyFile, read_key
from ..transport.links import USE_A_KEY, Link, check_idle_timeout, is_udp, require_loopback
from ..transport.recording import Recorder, RecordingReader
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from ..wire.assembly import Assembler, CodedFrame
from ..wire.inbound import Gatherer, Inbound
from .receive_loop import Finish, Wanted, run_receive_loop

_log = logging.getLogger(__name__)


def _print_page(address: str) -> None:
    """Not through `logging`, which would keep the token in files or cut it off."""
    print(f"Watch at {address}", file=sys.stderr, flush=True)


def receive(
    receiver: Receiver,
    link: Link,
    out: Link | Sequence[Link] | None = None,
    *,
    frames: int | None = None,
    idle_timeout_s: float | None = None,
    key_file: KeyFile | None = None,
    one_way: bool = False,
    two_way: bool = False,
    insecure: bool = False,
    record: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    chroma: int = 420,
    http: str | None = None,
    stop: threading.Event | None = None,
    on_listening: Callable[[str], None] = lambda link: None,
    on_page: Callable[[str], None] = _print_page,
    on_frame: Callable[[ReceivedFrame], None] | None = None,
    only_counts: bool = False,
    on_sound: Callable[[Sound], None] = lambda sound: None,
) -> None:
    """Rebuild the stream from `udp://HOST:PORT` or `FILE.sem` into `out`, a folder or a video, and `on_frame`.

    It ends after `frames`, when `stop` is set, or when the transmitter has finished. With `idle_timeout_s`, a live link
    ends after that long without a usable packet instead. `on_listening` is given a live link's bound address.
    A receiver's sound goes to `out` too, and to `on_sound`. `record` names a `.sem` file for the stream as it came.
    `http`, as HOST:PORT, serves the live page and the settings. `on_page` is given its address, with the token.
    A live picture that nothing stores or shows gets no network. `only_counts` says that `on_frame` shows none.

    With `key_file`, only packets sealed with that key are used, and only from a transmitter that answers, unless the
    link is `one_way`. `two_way` insists on that, and so on a key. With no key, it listens beyond loopback only if
    `insecure`. A live run replaces no file, and any other only what semlink made from a file, unless `overwrite`.
    """
    stop = stop or threading.Event()
    check_idle_timeout(idle_timeout_s)
    key = read_key(key_file)
    if one_way and two_way:
        raise SemlinkError("A link is --one-way or --two-way, and not both.")
    if two_way and not (key and is_udp(link)):
        raise SemlinkError("--two-way is for a UDP link with a key. Add --key-file, or leave it out.")
    if is_udp(link) and not (key or insecure):
        require_loopback(str(link), f"Other machines could send anything to {link}. {USE_A_KEY}")
    udp = UdpListener(str(link), key, one_way=one_way, messages=receiver.remote.messages) if is_udp(link) else None
    with udp or RecordingReader(Path(link), key) as inlet, ExitStack() as stack:
        receiver.reception.link = {"encrypted": bool(key)} | ({"receive_buffer_bytes": udp.buffer_bytes} if udp else {})
        rule = OutputRule(live=udp is not None, overwrite=overwrite, inputs=[link, key_file], stop=stop)
        monitor = None
        if http is not None:
            if not udp:
                raise SemlinkError("--http is for a live link. To watch a recording, give --out a video.")
            with needs_extra("serve", "--http"):
                from ..web.api import served_link
                from ..web.monitor import Monitor
            monitor = Monitor(receiver, udp)
            on_page(stack.enter_context(served_link(http, monitor, insecure=insecure)).page)
        session = Session(receiver, rule, out or (), record, chroma, on_frame, on_sound)
        if udp and not (out or receiver.steers or (on_frame and not only_counts)):
            session.is_used = monitor.is_watched if monitor else lambda camera: False
        listening = partial(on_listening, udp.name) if udp else lambda: None
        count = session.run(inlet, frames=frames, idle_timeout_s=idle_timeout_s, on_started=listening)
    receiver.reception.link["outputs"] = list(map(str, rule.written.values()))
    # Even one that was stopped has failed, if all that it got was refused.
    refusal = next(refusal_causes(udp.inbound), None) if udp else None
    if not count and (refusal or not stop.is_set()):
        advice = "Check the transmitter's --to, and the firewall." if udp else "It is cut off or damaged."
        raise SemlinkError(f"No frame came from {inlet.name}. {refusal or advice}")


class Session:
    """One run on one link, until `rule.stop` at the latest. Making it only checks the outputs' names."""

    def __init__(
        self,
        receiver: Receiver,
        rule: OutputRule,
        out: Out | Sequence[Out] = (),
        record: Out | None = None,
        chroma: int = 420,
        on_frame: Callable[[ReceivedFrame], None] | None = None,
        on_sound: Callable[[Sound], None] = lambda sound: None,
    ) -> None:
        self.receiver, self._rule, self._on_frame, self._on_sound = receiver, rule, on_frame, on_sound
        self._record, self._recorders, self._recording = record, dict[str, Recorder](), ExitStack()
        self._udp: UdpListener | None = None
        self.is_used: Callable[[str], bool] = lambda camera: True
        """Whether anything stores or shows that camera's finished pictures now. If not, they get no network."""
        self._sounding = ""
        """The camera that the sound goes with."""
        self._unwritten_before, self._unrecorded, self._warn = receiver.reception.unwritten_frames, 0, Warnings()
        if record is not None:
            self._recorder("")
        sound, objects = receiver.rebuilder.sound is not None, receiver.rebuilder.watcher.finds_objects
        self._opened = ExitStack()
        self._sink = self._opened.enter_context(open_sink(out, sound=sound, objects=objects, chroma=chroma, rule=rule))
        self._opened.enter_context(self._recording)

    def close(self) -> None:
        """Only one that never runs needs it."""
        self._opened.close()

    @property
    def cannot_write(self) -> bool:
        return self._sink.is_failing or any(each.is_failing for each in self._recorders.copy().values())

    def run(
        self,
        inlet: UdpListener | RecordingReader,
        *,
        frames: int | None = None,
        idle_timeout_s: float | None = None,
        on_started: Callable[[], None] = lambda: None,
    ) -> int:
        """Return the count of frames delivered, with every output closed."""
        receiver, self._udp = self.receiver, inlet if isinstance(inlet, UdpListener) else None
        receiver.assembler.start_afresh()
        receiver.rebuilder.start_afresh()
        if receiver.rebuilder.sound:
            receiver.rebuilder.sound.live = self._udp is not None

        def decode(wanted: Wanted) -> Iterator[Finish]:
            if isinstance(inlet, UdpListener):
                gathered = live_frames(inlet, receiver.assembler, idle_timeout_s, lambda: self._between_reads(wanted))
            else:
                gathered = recorded_frames(inlet, receiver.assembler)
            for coded in gathered:
                self._sounding = coded.header.camera if coded.cues else self._sounding
                if finish := self._decode(coded, self._record is not None and self._recorded(coded)):
                    yield finish
            if self._udp:
                # Now, so that an output which hangs does not leave the recording cut off.
                self._end_recording()

        try:
            with self._opened:
                live = receiver.reception if self._udp else None
                count = run_receive_loop(
                    decode, self._deliver, live=live, frames=frames, stop=self._rule.stop, on_started=on_started
                )
                self._end_recording()
                self._hand_on_sound(finish=True)
        finally:
            receiver.remote.close()
            self._count_unwritten()
        return count

    def _between_reads(self, wanted: Wanted) -> bool:
        self.receiver.remote.poll()
        self.receiver.rebuilder.anticipate()
        return wanted()

    def _recorder(self, camera: str) -> Recorder:
        assert self._record is not None
        if (name := named_for(self._record, camera)) not in self._recorders:
            if len(self._recorders) > MOST_CAMERAS:
                raise SemlinkError(f"Frames have come from over {MOST_CAMERAS} cameras. The rest are not recorded.")
            self._recorders[name] = self._recording.push(Recorder(Path(name), rule=self._rule))
        return self._recorders[name]

    def _recorded(self, coded: CodedFrame) -> bool:
        try:
            recorder = self._recorder(coded.header.camera)
        except SemlinkError as error:
            if not self._rule.live:
                raise
            self._unrecorded += 1
            self._warn("unwritten", str(error))
            return False
        is_written = recorder.write(coded)
        recorder.state_needs(coded.header.camera, self.receiver.assembler)
        self._count_unwritten()
        return is_written

    def _end_recording(self) -> None:
        with self._recording:
            for recorder in self._recorders.values():
                recorder.end()

    def _decode(self, coded: CodedFrame, is_recorded: bool) -> Finish | None:
        finish, camera = self.receiver.rebuilder.decode(coded), coded.header.camera
        return finish and (lambda allowed: finish(allowed if self.is_used(camera) else HURRIED))

    def _deliver(self, frame: ReceivedFrame) -> None:
        assert frame.link
        frame = replace(frame, link=replace(frame.link, latency_s=self._latency_s(frame.link.stream_id, frame.time_s)))
        is_written = self._sink.frame(frame)
        self._count_unwritten()
        self._sink.statistics(self.receiver.report)
        self._delivered(frame, is_written)
        self._hand_on_sound(finish=False)

    def _delivered(self, frame: ReceivedFrame, is_written: bool) -> None:
        assert frame.link
        if offset := self._udp and self._udp.inbound.states.get(frame.link.stream_id):
            self.receiver.reception.note_latency(offset.latency_s(frame.time_s, steady_time_s()), offset)
        if self._on_frame:
            self._on_frame(frame)

    def _latency_s(self, stream_id: int, captured_s: float) -> float | None:
        offset = self._udp.inbound.states.get(stream_id) if self._udp else None
        return offset.latency_s(captured_s, steady_time_s()) if offset else None

    def _hand_on_sound(self, *, finish: bool) -> None:
        for sound in self.receiver.take_sound(finish=finish) if self.receiver.rebuilder.sound else ():
            self._sink.sound(sound.samples, sound.time_s, self._sounding)
            self._on_sound(sound)

    def _count_unwritten(self) -> None:
        """Outputs on one disk mostly miss the same frames, so this is the count of the one that missed most."""
        unrecorded = self._unrecorded + sum(each.unwritten_frames for each in self._recorders.copy().values())
        self.receiver.reception.unwritten_frames = self._unwritten_before + max(self._sink.unwritten_frames, unrecorded)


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
