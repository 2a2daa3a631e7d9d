"""Passing a link through a bad network: between two UDP ports as it runs, or from one recording to another."""

import math
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..wire.packets import BadPacketError, End, parse_packet
from .impairment import Channel, ChannelCounts, Impairments
from .links import check_idle_timeout, require_loopback
from .recording import RecordingReader, RecordingWriter
from .sockets import calling_socket, listening_socket, socket_link

_POLL_S = 0.05
_LARGEST_DATAGRAM_BYTES = 2**16


def relay_udp(
    source: str,
    destination: str,
    impairments: Impairments,
    *,
    seed: int = 0,
    one_way: bool = False,
    insecure: bool = False,
    idle_timeout_s: float = math.inf,
    stop: threading.Event,
    on_listening: Callable[[str], None] = lambda link: None,
    on_counts: Callable[[ChannelCounts], None] = lambda counts: None,
) -> ChannelCounts:
    """What the destination sends back goes to the latest sender, impaired alike but with no limit on capacity."""
    check_idle_timeout(idle_timeout_s)
    refusal = "is beyond this machine, and a relay checks nothing. Add --insecure to allow it."
    for link in () if insecure else (source, destination):
        require_loopback(link, f"{link} {refusal}")
    forward, back = Channel(impairments, seed), Channel(impairments.way_back, seed + 2**32)
    with listening_socket(source) as near:
        far, receiver = calling_socket(destination)
        with far:
            if receiver == near.getsockname():
                raise SemlinkError(f"The relay would send to itself. Give --to another port than {source}'s.")
            on_listening(socket_link(near))
            sender, heard_s = None, time.monotonic()
            while not stop.is_set() and (time.monotonic() - heard_s < idle_timeout_s or forward.deadline_s < math.inf):
                wait_s = min(forward.deadline_s, back.deadline_s) - time.monotonic()
                readable = select.select([near, far], [], [], min(max(wait_s, 0), _POLL_S))[0]
                now_s = time.monotonic()
                if near in readable:
                    datagram, sender = near.recvfrom(_LARGEST_DATAGRAM_BYTES)
                    forward.push(datagram, heard_s := now_s)
                    on_counts(forward.counts)
                if far in readable:
                    datagram = far.recv(_LARGEST_DATAGRAM_BYTES)
                    if sender and not one_way:
                        back.push(datagram, now_s)
                for channel, outlet, address in ((forward, far, receiver), (back, near, sender or ())):
                    for datagram in channel.arrived(now_s):
                        with suppress(OSError):  # One more way to lose it.
                            outlet.sendto(datagram, address)
    return forward.counts


def relay_recording(
    source: Path,
    destination: Path,
    impairments: Impairments,
    *,
    seed: int = 0,
    overwrite: bool = False,
    on_counts: Callable[[ChannelCounts], None] = lambda counts: None,
) -> ChannelCounts:
    """A frame's packets all leave at its capture time. The stream's end is spared, so that the result is whole."""
    rule = OutputRule(overwrite=overwrite, inputs=[source])
    channel, now_s = Channel(impairments, seed), 0.0
    clocks: dict[int, tuple[int, float]] = {}  # A rig's cameras may each count from a time of their own.
    with RecordingReader(source) as reader, RecordingWriter(destination, rule=rule) as writer:
        for data in reader.packets():
            with suppress(BadPacketError):
                packet = parse_packet(data)
                if isinstance(packet.body, End):
                    writer.send([*channel.arrived(math.inf), data])
                    continue
                header = packet.header
                last_ns, own_s = clocks.get(header.stream_id, (header.time_ns, now_s))
                own_s += max(0, header.time_ns - last_ns) / 1e9
                clocks[header.stream_id], now_s = (header.time_ns, own_s), max(now_s, own_s)
            channel.push(data, now_s)
            writer.send(channel.arrived(now_s))
            on_counts(channel.counts)
        if not channel.counts.packets:
            raise SemlinkError(f"{source} holds no packets. It is cut off or damaged.")
        writer.send(channel.arrived(math.inf))
    return channel.counts
