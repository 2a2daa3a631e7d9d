"""Cameras whose frames and clock the test moves by hand."""

import queue
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from semlink.runtime import SemlinkError
from semlink.runtime.inputs.cameras import live
from semlink.runtime.inputs.cameras.addresses import Feed
from semlink.runtime.inputs.cameras.feeds import Shot

STEP_S, EPOCH_NS = 0.04, 1_700_000_000 * 10**9


class Bench:
    """A frame's picture is its number. Each camera stamps by a clock of its own."""

    def __init__(self):
        self.now_s = 1000.0
        self.cameras = None
        self._lines = []

    def start(self, count=1, most_fps=None, skew_s=0.0):
        self._skew_s = skew_s
        self._lines = [queue.Queue() for _ in range(count)]
        feeds = [
            Feed(f"camera {side}", lambda _, line=line: self._shots(line)) for side, line in enumerate(self._lines)
        ]
        with ThreadPoolExecutor(1) as pool:
            starting = pool.submit(live.Cameras, feeds, most_fps)
            self.film(range(6))
            self.cameras = starting.result()
        self._frames = iter(self.cameras)
        return self.read()

    def film(self, numbers, sides=(0, 1), late_s=0.0):
        for number in numbers:
            for side in sides[: len(self._lines)]:
                self.now_s = 1000 + number * STEP_S + side * self._skew_s + late_s
                self.send(side, Shot(lambda number=number: number, 50 * side + number * STEP_S))

    def send(self, side, event):
        self._lines[side].put(event)
        self._lines[side].join()

    def read(self):
        self.taken = next(self._frames)
        return self.taken.pictures, self.taken.time_s

    def stop(self):
        for line in self._lines:
            line.put(None)
        self.cameras.close()

    @staticmethod
    def _shots(line):
        while True:
            event = line.get()
            try:
                if event is None:
                    return
                if isinstance(event, Exception):
                    raise event
                yield event
            finally:
                line.task_done()


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: bench.now_s, time_ns=lambda: EPOCH_NS))
    monkeypatch.setattr(live, "_RETRY_S", (0, 0))
    yield bench
    bench.stop()


def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted(bench):
    assert (bench.start(), bench.cameras.fps) == (([5], 0), 25)
    bench.film(range(6, 106))
    assert bench.read() == ([105], pytest.approx(100 * STEP_S))
    assert bench.cameras.tally.dropped == 99
    assert (bench.taken.number, (bench.taken.time_ns - EPOCH_NS) / 1e9) == (100, pytest.approx(4, abs=0.01))


def test_a_frame_held_up_on_its_way_keeps_its_time(bench):
    bench.start()
    bench.film([6], late_s=0.5)
    assert bench.read()[1] == pytest.approx(STEP_S, abs=1e-3)


def test_a_rate_limit_thins_frames_evenly(bench):
    bench.start(most_fps=5)
    bench.film(range(6, 256))
    assert (bench.cameras.fps, bench.cameras.tally.dropped + 1) == (5, 50)


def test_two_cameras_pair_by_time_though_one_misses_frames(bench, caplog):
    assert bench.start(2, skew_s=0.015)[0] == [5, 5]
    bench.film([6, 7], sides=[0])
    bench.film([8])
    assert bench.read()[0] == [8, 8]
    bench.film([9], sides=[1])
    bench.film(range(10, 20))
    assert bench.read()[0] == [19, 19]
    report = bench.cameras.tally.report()
    assert (report["unpaired"], report["skew_ms"]) == (3, {"p50": 15, "max": 15})
    assert "about 15 ms apart" in caplog.text


def test_a_lost_camera_is_tried_until_it_is_back(bench, caplog):
    bench.start(2)
    for _ in range(3):
        bench.send(1, SemlinkError("unplugged."))
    bench.film(range(6, 50), sides=[0])
    bench.film([50])
    assert bench.read() == ([50, 50], pytest.approx(45 * STEP_S))
    assert bench.cameras.tally.reconnections == caplog.text.count("camera 1 was lost") == 1


def test_a_feed_that_falls_far_behind_is_connected_afresh(bench, caplog):
    bench.start()
    bench.film([6], late_s=3)
    bench.film([100])
    assert bench.read()[0] == [100]
    assert "late" in caplog.text


def test_an_unforeseen_error_reaches_the_reader(bench):
    bench.start()
    bench.send(0, MemoryError())
    with pytest.raises(MemoryError):
        bench.read()


def test_closing_ends_a_reader_that_waits(bench, monkeypatch):
    monkeypatch.setattr(live, "_JOIN_S", 0)
    bench.start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list, bench.cameras)
        bench.cameras.close()
        assert waiting.result(30) == []
