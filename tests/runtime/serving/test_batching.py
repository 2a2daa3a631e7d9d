import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from semlink.engines.backends.cpu.backend import CpuBackend
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.serving.batching import BatchingBackend
from support import pushed, stereo_pair

FOREVER_S = 600


@pytest.fixture(scope="module")
def coded(int8):
    """One frame from each of six streams. The last two have another size."""
    transmitter, frames = Transmitter(ratio=10, regions=[Box(8, 8, 40, 40)], backend=int8), []
    for number, width in enumerate([96] * 4 + [72] * 2):
        pair = stereo_pair(width, 64, number)
        frames.append(transmitter.encode(pair.left, pair.right))
    return frames


def left_view(backend, packets):
    (frame,) = pushed(Receiver(backend=backend), packets)
    return frame.left


def sizes_seen(shared):
    sizes = []
    shared.on_batch = lambda waits_s, run_s: sizes.append(len(waits_s))
    return sizes


class Unreliable(CpuBackend):
    """It calls `before` with the inputs of its first stage."""

    before = staticmethod(lambda inputs: None)

    def load(self, stage):
        runner = super().load(stage)
        if stage.name == "synthesis":
            run = runner._run
            runner._run = lambda inputs: self.before(inputs) or run(inputs)
        return runner


def test_frames_of_one_size_run_together_and_each_stream_gets_its_own(int8, coded):
    with BatchingBackend(int8, 2, FOREVER_S, 2) as shared, ThreadPoolExecutor(6) as pool:
        sizes = sizes_seen(shared)
        found = list(pool.map(lambda packets: left_view(shared, packets), coded))
    assert sizes == [2, 2, 2]
    for view, packets in zip(found, coded, strict=True):
        np.testing.assert_allclose(view.astype(int), left_view(int8, packets), atol=1)


@pytest.mark.parametrize(("delay_s", "live_streams"), [(0.01, 9), (FOREVER_S, 1)])
def test_a_frame_goes_alone_after_the_delay_or_when_no_other_stream_is_live(int8, coded, delay_s, live_streams):
    with BatchingBackend(int8, 4, delay_s, 1) as shared:
        shared.live_streams, sizes = lambda: live_streams, sizes_seen(shared)
        left_view(shared, coded[0])
    assert sizes == [1]


def test_a_frame_that_fails_is_no_fault_of_the_backend_but_failing_all_is(int8, coded):
    inner, is_broken = Unreliable(int8.bundle), False

    def refuse(inputs):
        if is_broken or inputs["latents"].shape[2] == 72 // 8:
            raise SemlinkError("Refused.")

    inner.before = refuse
    with BatchingBackend(inner, 1, 0, 1) as shared:
        for _ in range(2):  # The second waits for the verdict on the first.
            with pytest.raises(SemlinkError, match="Refused"):
                left_view(shared, coded[-1])
        assert shared.fault is None
        is_broken = True
        for _ in range(2):
            with pytest.raises(SemlinkError, match="Refused"):
                left_view(shared, coded[0])
        assert shared.fault == "Refused."
        is_broken = False
        left_view(shared, coded[0])
        assert shared.fault is None


def test_closing_frees_a_receiver_from_a_backend_that_hangs(int8, coded):
    inner, hanging, freed = Unreliable(int8.bundle), threading.Event(), threading.Event()
    with BatchingBackend(inner, 1, 0, 1) as shared, ThreadPoolExecutor(2) as pool:
        inner.before = lambda inputs: hanging.set() or not freed.wait(FOREVER_S)
        waiting = pool.submit(left_view, shared, coded[0])
        hanging.wait(FOREVER_S)
        pool.submit(shared.close)
        with pytest.raises(SemlinkError, match="stopping"):
            waiting.result(FOREVER_S)
        freed.set()
