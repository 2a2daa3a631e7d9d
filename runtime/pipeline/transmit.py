"""Transmitting packets, from one camera or several, over UDP or into a recording."""

import heapq
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..inputs.sources import Source
from ..rig import Rig
from ..support.clock import steady_time_s
from ..transmitter import Transmitter
from ..transport.keys import KeyFile, read_key
from ..transport.links import USE_A_KEY, Link, is_udp, require_loopback
from ..transport.recording import Recorder, RecordingWriter
from ..transport.udp import UdpSender
from ..values.frames import StereoPair
from ..wire.packets import left_early
from .transmit_loop import Pacer, RunningTime, is_live, run_transmit_loop, timed_pairs

Sources = Mapping[str, Iterable[StereoPair]]
_POLL_S = 0.05
_log = logging.getLogger(__name__)


def transmit(
    transmitter: Transmitter | Rig,
    pairs: Iterable[StereoPair] | Sources,
    link: Link,
    *,
    frames: int | None = None,
    key_file: KeyFile | None = None,
    insecure: bool = False,
    overwrite: bool = False,
    steering: bool = True,
    stop: threading.Event | None = None,
    on_frame: Callable[[int], None] = lambda size_bytes: None,
    on_opened: Callable[[], None] = lambda: None,
) -> None:
    """Send `pairs`, or the first `frames` of them, to `udp://HOST:PORT` at their own pace, or to `FILE.sem`.

    A rig takes each camera's pairs by its name. With `key_file`, they are encrypted. With no key, they leave this
    machine only if `insecure`. Without `steering`, the receiver can change nothing. Setting `stop` ends it cleanly.
    `on_frame` is given the bytes of each frame's packets. A live source is closed at the end.
    """
    rig = Rig.of(transmitter)
    sources = pairs if isinstance(pairs, Mapping) else dict.fromkeys(list(rig.cameras)[:1], pairs)
    if sources.keys() != rig.cameras.keys() or not sources:
        raise SemlinkError(f"Give the pairs of each of the cameras {list(rig.cameras)}, by name; got {list(sources)}.")
    stop, fps = stop or threading.Event(), max(camera.fps for camera in rig.cameras.values())
    rule = OutputRule(live=any(map(is_live, sources.values())), overwrite=overwrite, inputs=[key_file], stop=stop)
    key, leaving = read_key(key_file), threading.Event()
    outlet: UdpSender | RecordingWriter
    if not is_udp(link):
        outlet, udp = (Recorder if rule.live else RecordingWriter)(Path(link), key, rule=rule), None
    else:
        if not (key or insecure):
            require_loopback(str(link), f"Anyone on the way to {link} could watch the video. {USE_A_KEY}")
        outlet = udp = UdpSender(str(link), 1 / fps, key, rig.bitrate, rig.messages)
    with outlet:
        rig.steerable, rig.keeps_ceiling = steering, not udp
        if udp and not rule.live:
            udp.wait_for_receiver(stop)
        with ThreadPoolExecutor(1) as thread:
            heeding = thread.submit(_heed_receiver, rig, udp, leaving)
            try:
                on_opened()
                _Run(rig, sources, outlet, udp, stop, frames, on_frame).send_all()
            finally:
                leaving.set()
        heeding.result()
    rig.link_report |= outlet.report() | {"outputs": list(map(str, rule.written.values()))}


def _heed_receiver(rig: Rig, udp: UdpSender | None, leaving: threading.Event) -> None:
    """On a thread of its own, so that a setting is confirmed even while no camera gives a frame."""
    ceiling_bps = rig.bitrate
    while udp and not leaving.is_set():
        rig.poll(_POLL_S)
        if rig.bitrate and (now_bps := rig.ceiling_bps) and now_bps != ceiling_bps:
            udp.set_bitrate(ceiling_bps := now_bps)


@dataclass
class _Run:
    """Each camera has a loop of its own, so that none waits for another. Files go into a recording in turn."""

    rig: Rig
    sources: Sources
    outlet: UdpSender | RecordingWriter
    udp: UdpSender | None
    stop: threading.Event
    frames: int | None
    on_frame: Callable[[int], None]
    _pacers: list[Pacer] = field(default_factory=list)
    _sending: threading.Lock = field(default_factory=threading.Lock)

    def send_all(self) -> None:
        """A camera that fails leaves the others running, and its error is raised at their end."""
        rig, errors = self.rig, list[BaseException]()
        before = {name: camera.frames for name, camera in rig.cameras.items()}
        try:
            if len(self.sources) == 1:
                self._send_camera(next(iter(self.sources)))
            elif self.udp or any(map(is_live, self.sources.values())):
                errors = self._send_side_by_side()
            else:
                self._send_in_turn()
        finally:
            rig.leave_link(self.outlet.allowance().spent_bytes)
        # An interrupted live stream is not over: its receiver waits for the transmitter to come back.
        for name, camera in rig.cameras.items() if not (self.udp and self.stop.is_set()) else ():
            if camera.frames > before[name]:
                self.outlet.send([*camera.flush(), camera.finish()])
        if errors:
            raise errors[0]

    def _send(self, packets: list[bytes]) -> None:
        with self._sending:
            if packets:
                self.outlet.send([packet for packet in packets if not left_early(packet)])
            late, slowed = sum(each.skipped for each in self._pacers), sum(each.slowed for each in self._pacers)
            self.rig.link_report |= self.outlet.report() | {"late_frames": late, "slowed_frames": slowed}
            self.on_frame(sum(map(len, packets)))

    def _send_camera(self, name: str) -> None:
        camera, pairs, udp, pacer = self.rig.cameras[name], self.sources[name], self.udp, None

        def set_origin(origin_s: float) -> None:
            if udp:
                udp.set_origin(origin_s, camera.stream_id)

        # Beside a camera, a file must keep its pace even into a recording, since they share each second's bytes.
        if udp or len(self.sources) > 1:
            self._pacers.append(pacer := Pacer(camera.fps, set_origin, may_skip=bool(udp) and is_live(pairs)))

        def code(pair: StereoPair, time_s: float) -> list[bytes]:
            send_early = udp.send if udp else None
            return self.rig.encode(replace(pair, camera=name), self.outlet.allowance(), steady_time_s(), send_early)

        camera.key_areas.live = bool(udp) or (isinstance(pairs, Source) and pairs.live)
        try:
            run_transmit_loop(pairs, code, self._send, fps=camera.fps, pacer=pacer, frames=self.frames, stop=self.stop)
        finally:
            camera.key_areas.live = False
            camera.key_areas.wait()

    def _send_side_by_side(self) -> list[BaseException]:
        def send_camera(name: str) -> None:
            try:
                self._send_camera(name)
            except Exception as error:
                _log.warning("The camera %s has stopped, and the others go on. %s", name, error)
                raise

        with ThreadPoolExecutor(len(self.sources)) as threads:
            runs = [threads.submit(send_camera, name) for name in self.sources]
            try:
                return [error for run in runs if (error := run.exception())]
            except BaseException:
                self.stop.set()
                raise

    def _send_in_turn(self) -> None:
        """By their times, each counted from its camera's first."""
        cameras = self.rig.cameras
        clocks = {name: RunningTime(camera.fps) for name, camera in cameras.items()}

        def timed(name: str) -> Iterator[tuple[float, StereoPair]]:
            clock = RunningTime(cameras[name].fps)
            for pair, time_s in timed_pairs(self.sources[name], cameras[name].fps, self.frames):
                yield clock(time_s), replace(pair, camera=name)

        def code(pair: StereoPair, time_s: float) -> list[bytes]:
            return self.rig.encode(pair, self.outlet.allowance(), clocks[pair.camera](time_s))

        merged = (pair for _, pair in heapq.merge(*map(timed, cameras), key=lambda each: each[0]))
        run_transmit_loop(Source(lambda: merged, 1, None), code, self._send, fps=1, stop=self.stop)
