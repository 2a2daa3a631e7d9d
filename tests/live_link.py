"""Both ends of a link on loopback, with its HTTP, and cameras that a test can change while they run."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
from semlink.runtime import Listener, Receiver, Rig, Sender
from support import stereo_pair

FPS = 10
COLOURS = [(220, 30, 30), (30, 200, 60), (40, 60, 220), (16, 16, 16), (240, 240, 240)]


def views(width, height, number):
    """Under a row of colours, which the right view has in reverse."""
    pair = stereo_pair(width, height, number % 8)
    for view, colours in ((pair.left, COLOURS), (pair.right, COLOURS[::-1])):
        view[: height // 3] = np.uint8(colours)[np.arange(width) * len(COLOURS) // width]
    return pair.left, pair.right


class Cameras:
    """They send while they are entered, and not `is_cut`."""

    def __init__(self, address, backend, names=("front",), *, coding="predicted", **options):
        self.size, self.is_cut, self.boxes = (240, 144), False, None
        self._names, self._stop = names, threading.Event()
        rig = Rig(bitrate="600k", coding=coding, backend=backend)
        for name in names:
            rig.add(name, **{"fps": FPS, "detector": "none", "mono": True} | options)
        self.sender = Sender(rig, address)
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self.sender.close()

    def _run(self):
        number = 0
        while not self._stop.wait(1 / FPS):
            number += 1
            for name in () if self.is_cut else self._names:
                self.sender.push(*views(*self.size, number), camera=name, boxes=self.boxes)


class Site:
    def __init__(self, page):
        self.page, self.address, self.token = page, urlsplit(page).netloc, page.partition("#token=")[2]

    def ask(self, method, route, body=None, **headers):
        """Return the status, and the body: parsed if it is JSON. A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        connection = HTTPConnection(self.address, timeout=200)
        text = body if body is None or isinstance(body, str | bytes) else json.dumps(body)
        connection.request(method, route, text, {name: value for name, value in headers.items() if value})
        with connection.getresponse() as response:
            self.headers, data = response.headers, response.read()
        connection.close()
        return response.status, json.loads(data) if data and "json" in self.headers["Content-Type"] else data

    def get(self, route):
        status, found = self.ask("GET", route)
        assert status == 200, found
        return found


@contextmanager
def receiving(backend, link="udp://127.0.0.1:0", http="127.0.0.1:0", **options):
    """Yield its `Site`, which also has the `link`, the `receiver` and the numbers of its `frames`."""
    pages, frames = [], []
    hooks = {"on_page": pages.append, "on_frame": lambda frame: frames.append(frame.number)}
    with (
        Receiver(backend=backend, finish_ms=0, **options) as receiver,
        Listener(receiver, link, http=http, **hooks) as listener,
    ):
        site = Site(pages[0])
        site.link, site.receiver, site.frames = listener.address, receiver, frames
        yield site
