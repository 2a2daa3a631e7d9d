"""The live demo: cameras that never stop, both ends on loopback, and the page."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import skimage.data

from ...engines.backend import Backend
from ...runtime import Box, Listener, Receiver, Rig, StereoPair, Transmitter, open_source, transmit
from ...runtime.values.frames import Image

_FPS, _SIZE, _SWEEP_S = 15, (640, 360), 12.0


def run_live(
    source: Sequence[str] | None,
    bitrate: str,
    regions: Sequence[Box],
    http: str,
    backend: Backend,
    stop: threading.Event,
    on_page: Callable[[str], None],
) -> None:
    """Without a source, three cameras sweep across photographs that scikit-image ships."""
    with Listener(Receiver(backend=backend), "udp://127.0.0.1:0", http=http, on_page=on_page) as listener:
        assert listener.address
        if source:
            with open_source(source) as first:
                pair = next(iter(first))
            camera = Transmitter(
                bitrate=bitrate, fps=first.fps, mono=pair.right is pair.left, regions=regions, backend=backend
            )
            pairs = open_source(source) if first.live else _looped(source, first.fps)
            transmit(camera, pairs, listener.address, stop=stop)
            return
        rig = Rig(bitrate=bitrate, backend=backend)
        photographs = {
            "workshop": skimage.data.stereo_motorcycle()[0],
            "astronaut": skimage.data.astronaut()[:300],
            "cat": skimage.data.chelsea(),
        }
        for name in photographs:
            rig.add(name, weight=4 if name == "workshop" else 1, fps=_FPS, mono=True, regions=regions)
        transmit(rig, {name: _swept(each) for name, each in photographs.items()}, listener.address, stop=stop)


def _looped(source: Sequence[str], fps: float) -> Iterator[StereoPair]:
    def passes() -> Iterable[StereoPair]:
        while True:
            with open_source(source) as pairs:
                yield from pairs

    return (replace(pair, number=at, time_s=at / fps, time_ns=None) for at, pair in enumerate(passes()))


def _swept(photograph: Image) -> Iterator[StereoPair]:
    height, width = photograph.shape[:2]
    least_zoom, centre = max(_SIZE[0] / width, _SIZE[1] / height), np.array([width, height]) / 2
    for number in itertools.count():
        angle = math.tau * number / (_FPS * _SWEEP_S)
        zoom = least_zoom * (1.22 + 0.1 * math.cos(angle))
        room_px = centre - np.divide(_SIZE, 2 * zoom)
        shift = np.divide(_SIZE, 2) - zoom * (centre + room_px * (0.9 * math.sin(angle), 0.5 * math.sin(2 * angle)))
        view = np.asarray(cv2.warpAffine(photograph, np.column_stack([zoom * np.eye(2), shift]), _SIZE), np.uint8)
        yield StereoPair(view, view, number / _FPS)
