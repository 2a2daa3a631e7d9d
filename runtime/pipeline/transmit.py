"""Transmitting packets, over UDP or into a recording."""

import threading
from collections.abc import Callable, Iterable

from ...common.output_rule import OutputRule
from ..transmitter import Transmitter
from ..transport.keys import KeyFile, read_key
from ..transport.links import Link, open_outlet
from ..values.frames import StereoPair
from .pacing import Pacer
from .transmit_loop import is_live, run_transmit_loop


def transmit(
    transmitter: Transmitter,
    pairs: Iterable[StereoPair],
    link: Link,
    *,
    frames: int | None = None,
    key_file: KeyFile | None = None,
    insecure: bool = False,
    overwrite: bool = False,
    stop: threading.Event | None = None,
    on_frame: Callable[[int], None] = lambda size_bytes: None,
) -> None:
    """Send `pairs`, or the first `frames` of them, to `udp://HOST:PORT` at their own pace, or to `FILE.sem`.

    With `key_file`, they are encrypted. With no key, they leave this machine only if `insecure`. Setting `stop` ends it
    cleanly. `on_frame` is given the bytes of each frame's packets. A live source is closed at the end.
    """
    stop, budget, frames_before = stop or threading.Event(), transmitter.budget, transmitter.networks.frames
    rule = OutputRule(live=is_live(pairs), overwrite=overwrite, inputs=[key_file], stop=stop)
    with open_outlet(link, 1 / transmitter.fps, budget.bitrate, read_key(key_file), rule, insecure=insecure) as outlet:
        if not rule.live:
            outlet.wait_for_receiver(stop)
        pacer = Pacer(transmitter.fps, outlet.set_origin) if outlet.live else None

        def code(pair: StereoPair, time_s: float) -> list[bytes]:
            budget.follow(outlet.allowance())
            return transmitter.encode(
                pair.left,
                pair.right,
                time_s=time_s,
                calibration=pair.calibration,
                number=pair.number,
                time_ns=pair.time_ns,
                frame_ids=pair.frame_ids,
            )

        def send(packets: list[bytes]) -> None:
            if packets:
                outlet.send(packets)
            transmitter.link_report = outlet.report() | {"late_frames": pacer.skipped if pacer else 0}
            on_frame(sum(map(len, packets)))

        run_transmit_loop(pairs, code, send, fps=transmitter.fps, pacer=pacer, frames=frames, stop=stop)
        budget.follow(outlet.allowance())
        # An interrupted live stream is not over: its receiver waits for the transmitter to come back.
        if transmitter.networks.frames > frames_before and not (outlet.live and stop.is_set()):
            outlet.send([*transmitter.flush(), transmitter.finish()])
    transmitter.link_report |= outlet.report() | {"outputs": list(map(str, rule.written.values()))}
