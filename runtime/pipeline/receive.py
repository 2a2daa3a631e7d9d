"""Receiving packets, from UDP or a recording, into files and callbacks."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..outputs.sinks import open_sink
from ..receiver import Receiver
from ..sound.generation.joining import Sound
from ..stream.rebuilder import Unfinished
from ..support.clock import steady_time_s
from ..transport.keys import KeyFile, read_key
from ..transport.links import Link, check_idle_timeout, open_inlet
from ..transport.recorder import frame_recorder
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from .gathering import live_frames, recorded_frames, refusal_causes
from .receive_loop import Wanted, run_receive_loop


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
    stop: threading.Event | None = None,
    on_listening: Callable[[str], None] = lambda link: None,
    on_frame: Callable[[ReceivedFrame], None] = lambda frame: None,
    on_sound: Callable[[Sound], None] = lambda sound: None,
) -> None:
    """Rebuild the stream from `udp://HOST:PORT` or `FILE.sem` into `out`, a folder or a video, and `on_frame`.

    It ends after `frames`, when `stop` is set, or when the transmitter has finished. With `idle_timeout_s`, a live link
    ends after that long without a usable packet instead. `on_listening` is given a live link's bound address.
    A receiver's sound goes to `out` too, and to `on_sound`. `record` names a `.sem` file for the stream as it came.

    With `key_file`, only packets sealed with that key are used, and only from a transmitter that answers, unless the
    link is `one_way`. `two_way` insists on that, and so on a key. With no key, it listens beyond loopback only if
    `insecure`. A live run replaces no file, and any other only what semlink made from a file, unless `overwrite`.
    """
    stop, assembler, rebuilder = stop or threading.Event(), receiver.assembler, receiver.rebuilder
    check_idle_timeout(idle_timeout_s)
    with ExitStack() as stack:
        key = read_key(key_file)
        inlet = open_inlet(
            link, key, one_way=one_way, two_way=two_way, insecure=insecure, messages=receiver.remote.messages
        )
        stack.callback(receiver.remote.close)
        stack.enter_context(inlet)
        udp = inlet if isinstance(inlet, UdpListener) else None
        receiver.reception.link = {"encrypted": bool(key)} | ({"receive_buffer_bytes": udp.buffer_bytes} if udp else {})
        rule = OutputRule(live=udp is not None, overwrite=overwrite, inputs=[link, key_file], stop=stop)
        sound, objects = rebuilder.sound is not None, rebuilder.watcher.finds_objects
        sink = stack.enter_context(open_sink(out or (), sound=sound, objects=objects, chroma=chroma, rule=rule))
        write = stack.enter_context(frame_recorder(Path(record), rule)) if record is not None else None
        if rebuilder.sound:
            rebuilder.sound.live = udp is not None

        def decode(wanted: Wanted) -> Iterator[Unfinished]:
            def still_wanted() -> bool:
                receiver.remote.poll()
                return wanted()

            if isinstance(inlet, UdpListener):
                gathered = live_frames(inlet, assembler, idle_timeout_s, still_wanted)
            else:
                gathered = recorded_frames(inlet, assembler)
            for coded in gathered:
                if write:
                    write(coded)
                if finish := rebuilder.decode(coded):
                    yield finish

        def hand_on_sound(*, finish: bool) -> None:
            for sound in receiver.take_sound(finish=finish) if rebuilder.sound else ():
                sink.sound(sound.samples, sound.time_s)
                on_sound(sound)

        def deliver(frame: ReceivedFrame) -> None:
            assert frame.link
            if offset := udp and udp.inbound.offsets.get(frame.link.stream_id):
                frame = replace(
                    frame, link=replace(frame.link, latency_s=offset.latency_s(frame.time_s, steady_time_s()))
                )
            sink.frame(frame)
            sink.statistics(receiver.report)
            if offset:
                receiver.reception.note_latency(offset.latency_s(frame.time_s, steady_time_s()), offset)
            on_frame(frame)
            hand_on_sound(finish=False)

        assembler.start_afresh()
        rebuilder.start_afresh()
        count = run_receive_loop(
            decode,
            deliver,
            live=receiver.reception if udp else None,
            frames=frames,
            stop=stop,
            on_started=lambda: on_listening(udp.name) if udp else None,
        )
        hand_on_sound(finish=True)
    receiver.reception.link["outputs"] = list(map(str, rule.written.values()))
    if not count and not stop.is_set():
        advice = "It is cut off or damaged."
        if udp:
            advice = next(refusal_causes(udp.inbound), "Check the transmitter's --to, and the firewall.")
        raise SemlinkError(f"No frame came from {inlet.name}. {advice}")
