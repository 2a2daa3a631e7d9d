"""Receiving packets, from UDP or a recording, into files and callbacks."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ...common.errors import SemlinkError, needs_extra
from ...common.output_rule import OutputRule
from ..receiver import Receiver
from ..sound.generation.joining import Sound
from ..transport.keys import KeyFile, read_key
from ..transport.links import Link, check_idle_timeout, open_inlet
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from .session import Session, refusal_causes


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
    key, messages = read_key(key_file), receiver.remote.messages
    inlet = open_inlet(link, key, one_way=one_way, two_way=two_way, insecure=insecure, messages=messages)
    with inlet, ExitStack() as stack:
        udp = inlet if isinstance(inlet, UdpListener) else None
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
        count = session.run(
            inlet,
            frames=frames,
            idle_timeout_s=idle_timeout_s,
            on_started=lambda: on_listening(udp.name) if udp else None,
        )
    receiver.reception.link["outputs"] = list(map(str, rule.written.values()))
    # Even one that was stopped has failed, if all that it got was refused.
    refusal = next(refusal_causes(udp.inbound), None) if udp else None
    if not count and (refusal or not stop.is_set()):
        advice = "Check the transmitter's --to, and the firewall." if udp else "It is cut off or damaged."
        raise SemlinkError(f"No frame came from {inlet.name}. {refusal or advice}")
