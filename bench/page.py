"""The live page in headless Chromium: how many frames it shows, and how late, by the time painted into each."""

import itertools
import multiprocessing
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from ..common.errors import SemlinkError
from ..runtime import Listener, ReceivedFrame, Receiver, Sender, Transmitter
from ..runtime.stream.budget import check_budget, parse_bitrate
from ..runtime.values.frames import Image
from .clips import load_clip

_OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_BITS, _CELLS = 16, 32
"""The time in milliseconds is a row of black and white cells, each a 32nd of the width, and then its inverse."""
_WARM_UP_S, _PATIENCE_S = 4.0, 120.0
_WATCH = """([bits, cells, seconds]) => new Promise(done => {
  const canvas = document.querySelector("canvas"), context = canvas.getContext("2d"), seen = [];
  let fresh = false, painted = null, end = Date.now() + 1e3 * seconds;
  context.drawImage = (...given) => fresh = !CanvasRenderingContext2D.prototype.drawImage.apply(context, given);
  (function look() {
    // What one animation frame paints is on the screen by the time that the next begins.
    if (painted) seen.push([Date.now(), canvas.closest("figure").dataset.way, painted]);
    const cell = canvas.width / cells, row = fresh && context.getImageData(0, cell / 2, canvas.width, 1).data;
    painted = row && Array.from({length: 2 * bits}, (_, at) => row[4 * Math.floor((at + 0.5) * cell) + 1]);
    fresh = false;
    Date.now() < end ? requestAnimationFrame(look) : done(seen);
  })();
})"""


@dataclass(frozen=True)
class Row:
    place: str
    frames_per_s: float
    median_ms: float | None
    p99_ms: float | None


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    """The system's own, kept from reaching for anything beyond loopback."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        raise SemlinkError("This needs Chromium on the path. On Debian, run: sudo apt install chromium")
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=_OFFLINE + flags))
        browser.close()


def measure(source: Sequence[str], bitrate: str, seconds: float, *, finished: bool = False) -> list[Row]:
    """The source's left view plays in a loop. The receiver's output and the screen are timed in the same run."""
    outputs: list[tuple[float, Any]] = []
    pages: list[str] = []
    load_clip(source, 1, mono=True)
    check_budget(None, parse_bitrate(bitrate))

    def note(frame: ReceivedFrame) -> None:
        cell_px = frame.left.shape[1] / _CELLS
        columns = ((np.arange(2 * _BITS) + 0.5) * cell_px).astype(int)
        outputs.append((1e3 * time.time(), frame.left[int(cell_px / 2), columns, 1]))

    with (
        Receiver() as receiver,
        Listener(receiver, "udp://127.0.0.1:0", http="127.0.0.1:0", on_page=pages.append, on_frame=note) as listener,
        ExitStack() as stack,
    ):
        camera = multiprocessing.get_context("spawn").Process(target=_send, args=(source, bitrate, listener.address))
        camera.start()
        stack.callback(camera.join)
        stack.callback(camera.terminate)
        page = stack.enter_context(chromium()).new_page(viewport={"width": 1648, "height": 900})
        page.goto(pages[0])
        page.check("#finished" if finished else "#own", timeout=1e3 * _PATIENCE_S)
        page.wait_for_selector("figure[data-way]", timeout=1e3 * _PATIENCE_S)
        time.sleep(_WARM_UP_S)
        first_ms = 1e3 * time.time()
        seen = page.evaluate(_WATCH, [_BITS, _CELLS, seconds])
    return [
        _row("Receiver's output", [each for each in outputs if 0 <= each[0] - first_ms < 1e3 * seconds], seconds),
        _row("Screen", [(time_ms, cells) for time_ms, _, cells in seen], seconds),
        _row("Of those, as H.264", [(time_ms, cells) for time_ms, way, cells in seen if way == "h264"], seconds),
    ]


def painted(view: Image, time_ms: int) -> Image:
    bits, width, view = (time_ms >> np.arange(_BITS)) & 1, view.shape[1], view.copy()
    view[: width // _CELLS] = 255 * np.concatenate([bits, 1 - bits])[np.arange(width) * _CELLS // width, None]
    return view


def delay_ms(now_ms: float, cells: Sequence[int]) -> float | None:
    """None if the cells cannot be read."""
    bits, inverse = np.split(np.greater(cells, 127), 2)
    return float((now_ms - bits @ 2 ** np.arange(_BITS)) % 2**_BITS) if (bits != inverse).all() else None


def _row(place: str, sightings: Sequence[tuple[float, Sequence[int]]], seconds: float) -> Row:
    delays_ms = [each for each in itertools.starmap(delay_ms, sightings) if each is not None]
    median_ms, p99_ms = np.percentile(delays_ms, (50, 99)).round(1).tolist() if delays_ms else (None, None)
    return Row(place, round(len(delays_ms) / seconds, 1), median_ms, p99_ms)


def _send(source: Sequence[str], bitrate: str, address: str) -> None:
    """Each picture bears the time at which it was due."""
    clip = load_clip(source, 60, mono=True)
    views = [pair.left for pair in (*clip.pairs, *clip.pairs[-2:0:-1])]
    with Sender(Transmitter(bitrate=bitrate, fps=clip.fps, mono=True), address) as sender:
        first_s, tick = time.time(), -1
        while (parent := multiprocessing.parent_process()) and parent.is_alive():
            tick = max(tick + 1, int((time.time() - first_s) * clip.fps))
            view = painted(views[tick % len(views)], round(1e3 * (due_s := first_s + tick / clip.fps)))
            time.sleep(max(0.0, due_s - time.time()))
            sender.push(view, time_s=tick / clip.fps)
