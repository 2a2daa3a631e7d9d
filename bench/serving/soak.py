"""A long run of the real server in a child process: its memory over time, and every frame against what it should be."""

import itertools
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ...common.errors import SemlinkError
from ...common.progress import progress
from ...runtime.support.clock import steady_time_s
from ...runtime.transport.keys import read_key, write_key
from ...runtime.transport.sockets import calling_socket
from ...runtime.transport.udp import UdpSender
from ...runtime.values.frames import Image
from ...runtime.wire.packets import MAX_PACKET_BYTES
from ...runtime.wire.sealing import SEALED_MAGIC
from .. import SEMLINK
from .cameras import LOOP_FRAMES, Camera

TROUBLES = ("too-fast", "stalled", "flood")
_TOO_FAST_FPS, _FLOOD_PER_S, _FLOOD_RUN = 200, 20_000, 200
_SAMPLES, _SHORTEST_SAMPLE_S = 120, 0.5
_SETTLED_SHARE = 0.1
_ROUNDING = 1
"""In grey levels. A batch may order a sum differently."""
_PATIENCE_S = 300


@dataclass(frozen=True)
class Soak:
    """Frames and times are those of the well-behaved streams."""

    sent: int
    frames: dict[str, int]
    """Those written: `right`, as a lone receiver gives them; `mixed_up`, nearer to any other frame; or `damaged`."""
    dropped_frames: int
    lost_packets: int
    memory_mb: dict[str, float]
    """`settled` is after a tenth of the run."""
    growth_mb_per_hour: float
    """The slope over the second half."""
    cores: float
    cpu_ms: float
    """The server's, for each pair that it wrote."""
    mean_batch: float
    mean_frame_ms: float | None
    """From a frame's last packet to its output."""
    trouble: dict[str, object]
    history: list[tuple[float, float]]
    """Seconds, and resident megabytes."""


class ChildServer:
    """`semlink serve` on loopback, seen as its user sees it: by its log, routes and exit."""

    def __init__(self, streams: Path, options: Sequence[str] = ()) -> None:
        command = [*SEMLINK, "serve", str(streams), "--http", "127.0.0.1:0", "--json", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.log: list[str] = []
        assert self.process.stderr
        for line in self.process.stderr:
            self.log.append(line)
            if line.startswith("{") and (ready := json.loads(line))["event"] == "ready":
                break
        else:
            self.process.communicate()
            raise SemlinkError(f"The server did not start. {''.join(self.log[-1:]).strip()}")
        self.links: dict[str, str] = ready["links"]
        self._address = ready["http"].removeprefix("http://")
        self._reading = threading.Thread(target=self.log.extend, args=(self.process.stderr,), daemon=True)
        self._reading.start()

    def __enter__(self) -> "ChildServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self._reading.join()
        self.process.__exit__(None, None, None)

    def get(self, route: str) -> tuple[int, str]:
        with closing(HTTPConnection(self._address, timeout=_PATIENCE_S)) as connection:
            connection.request("GET", route)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def samples(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def stop(self) -> dict[str, Any]:
        """Send SIGTERM, and return its report."""
        assert self.process.stdout
        self.process.terminate()
        report = self.process.stdout.read()
        self._reading.join()
        if self.process.wait():
            raise SemlinkError(f"The server ended with status {self.process.returncode}. {self.log[-1].strip()}")
        return json.loads(report)


def total(samples: Sequence[Sample], name: str, **labels: str) -> float:
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def soak(cameras: Sequence[Camera], fps: float, seconds: float, options: Sequence[str], *, trouble: bool) -> Soak:
    """With `trouble`, three more streams misbehave meanwhile. `options` are for `semlink serve`."""
    names, count = [f"camera {place}" for place in range(len(cameras))], max(1, round(seconds * fps))
    sent = count * len(names)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="semlink-")))
        server = stack.enter_context(ChildServer(_listed(folder, [*names, *(TROUBLES * trouble)], fps), options))
        pool, stop = stack.enter_context(ThreadPoolExecutor(len(names) + len(TROUBLES))), threading.Event()
        stack.callback(stop.set)

        def send(name: str, frames: Iterable[list[bytes]], rate: float, delay_s: float = 0.0) -> None:
            stop.wait(delay_s)
            with UdpSender(server.links[name], 1 / rate, read_key(folder / f"{name}.key")) as sender:
                for number, packets in enumerate(_paced(frames, rate, stop)):
                    sender.set_origin(steady_time_s() - number / rate)
                    sender.send(packets)

        first, start_s, phases = server.samples(), time.monotonic(), np.random.default_rng(0).random(len(names))
        sending = [
            pool.submit(send, name, itertools.islice(camera.frames(fps), count), fps, phase / fps)
            for name, camera, phase in zip(names, cameras, phases, strict=True)
        ]
        troubling = []
        if trouble:
            cut_off = (packets[: max(1, len(packets) // 2)] for packets in cameras[0].frames(fps))
            troubling = [
                pool.submit(send, "too-fast", cameras[0].frames(_TOO_FAST_FPS), _TOO_FAST_FPS),
                pool.submit(send, "stalled", itertools.islice(cut_off, 3), fps),
                pool.submit(_flood, server.links["flood"], stop),
            ]
        checker, history = _Checker(folder, dict(zip(names, cameras, strict=True))), []
        is_over = False
        while not is_over:
            is_over = all(each.done() for each in sending)
            time.sleep(_SHORTEST_SAMPLE_S if is_over else max(seconds / _SAMPLES, _SHORTEST_SAMPLE_S))
            last = server.samples()
            history.append((round(time.monotonic() - start_s, 1), total(last, "process_resident_memory_bytes") / 1e6))
            checker.check()
            judged = checker.frames
            progress(f"{history[-1][1]:.0f} MB, {judged['mixed_up']} mixed up", sum(judged.values()), sent)
        stop.set()
        for each in (*sending, *troubling):
            each.result()
        report = server.stop()
        checker.check()

    times_s, memory_mb = np.transpose(history)
    cpu_s = total(last, "process_cpu_seconds_total") - total(first, "process_cpu_seconds_total")
    settled_mb, half = memory_mb[int(_SETTLED_SHARE * len(history))], len(history) // 2
    own = [each for each in last if each.labels.get("stream") in names]
    written, frames_s = (total(own, f"semlink_frame_seconds_{part}") for part in ("count", "sum"))
    return Soak(
        sent=sent,
        frames=checker.frames,
        dropped_frames=sum(sum(report["streams"][name]["dropped_frames"].values()) for name in names),
        lost_packets=sum(report["streams"][name]["packets"]["lost"] for name in names),
        memory_mb={"settled": round(settled_mb, 1), "last": round(memory_mb[-1], 1), "most": round(memory_mb.max(), 1)},
        growth_mb_per_hour=round(3600 * np.polyfit(times_s[half - 1 :], memory_mb[half - 1 :], 1)[0], 1),
        cores=round(cpu_s / times_s[-1], 3),
        cpu_ms=round(1e3 * cpu_s / max(1, report["frames"]), 2),
        mean_batch=round(total(last, "semlink_batch_pairs_sum") / max(1, total(last, "semlink_batch_pairs_count")), 2),
        mean_frame_ms=round(1e3 * frames_s / written, 2) if written else None,
        trouble={name: report["streams"][name] for name in TROUBLES * trouble},
        history=[(time_s, round(resident_mb, 2)) for time_s, resident_mb in history],
    )


def _listed(folder: Path, names: Sequence[str], fps: float) -> Path:
    for name in names:
        write_key(folder / f"{name}.key")
    defaults = {"port": 0, "key_file": "{name}.key", "two_way": True, "out": "{name}", "max_fps": 2 * fps}
    (folder / "streams.yaml").write_text(json.dumps({"defaults": defaults, "streams": [{"name": n} for n in names]}))
    return folder / "streams.yaml"


def _paced(items: Iterable[list[bytes]], per_s: float, stop: threading.Event) -> Iterator[list[bytes]]:
    """Like a camera, it does not hurry to make up for a pause."""
    due_s = time.monotonic()
    for item in items:
        if stop.wait(due_s - time.monotonic()):
            return
        due_s = max(due_s + 1 / per_s, time.monotonic())
        yield item


def _flood(link: str, stop: threading.Event) -> None:
    """Noise that looks sealed is the dearest to refuse, since each datagram has a key derived for it."""
    random = np.random.default_rng(0)
    run = [SEALED_MAGIC + random.bytes(MAX_PACKET_BYTES - len(SEALED_MAGIC)) for _ in range(_FLOOD_RUN)]
    opened, address = calling_socket(link)
    with opened:
        for datagrams in _paced(itertools.repeat(run), _FLOOD_PER_S / _FLOOD_RUN, stop):
            for datagram in datagrams:
                opened.sendto(datagram, address)


class _Checker:
    """It deletes each frame that it has judged, so the disk does not fill."""

    def __init__(self, folder: Path, cameras: dict[str, Camera]) -> None:
        self.frames = dict.fromkeys(("right", "mixed_up", "damaged"), 0)
        self._folder, self._cameras = folder, cameras

    def check(self) -> None:
        for name, camera in self._cameras.items():
            # The left view is the later to appear.
            for left in list((self._folder / name / "image_2").glob("[0-9]*.png")):
                views = left, self._folder / name / "image_3" / left.name
                picture = np.vstack([np.asarray(cv2.imread(str(view)), np.uint8)[..., ::-1] for view in views])
                self.frames[self.judge(picture, camera.rebuilt[int(left.stem) % LOOP_FRAMES])] += 1
                for view in views:
                    view.unlink()
        for name in TROUBLES:
            for view in list((self._folder / name).glob("image_*/[0-9]*.png")):
                view.unlink()

    def judge(self, picture: Image, expected: Image) -> str:
        if cv2.norm(picture, expected, cv2.NORM_INF) <= _ROUNDING:
            return "right"
        known = (frame for camera in self._cameras.values() for frame in camera.rebuilt)
        return "damaged" if min(known, key=lambda frame: cv2.norm(picture, frame)) is expected else "mixed_up"
