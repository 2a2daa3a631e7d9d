"""The CUDA layer, through each driver: on the simulated GPU, and with `-m gpu` on a real one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from importlib import import_module

import numpy as np
import pytest
from doubles.simulation import simulated_gpu
from semlink.engines.backends.tensorrt.cuda import GpuMemoryError, NoGpuError

SEAMS = {"cuda-bindings": "cuda_bindings", "pycuda": "cuda_pycuda"}
SIZE_BYTES = 2**20


@pytest.fixture(
    params=[*(f"{seam} simulated" for seam in SEAMS), *(pytest.param(seam, marks=pytest.mark.gpu) for seam in SEAMS)]
)
def open_stream(request, tmp_path):
    seam, *simulated = request.param.split()
    with simulated_gpu(tmp_path, seam) if simulated else nullcontext():
        try:
            opener = import_module(f"semlink.engines.backends.tensorrt.{SEAMS[seam]}").open_stream
            opener().close()
        except (ImportError, NoGpuError) as error:
            pytest.skip(str(error).partition(". ")[0])
        yield lambda: closing(opener())


def round_trip(cuda, seed):
    with cuda.current():
        address, there, back = cuda.allocate(SIZE_BYTES), *(cuda.allocate_pinned(SIZE_BYTES) for _ in range(2))
        there[:] = np.random.default_rng(seed).integers(1, 256, SIZE_BYTES)
        cuda.record(0)
        cuda.upload(address, there)
        cuda.zero(address, 16)
        cuda.download(back, address)
        cuda.record(1)
        cuda.synchronize()
        return not back[:16].any() and np.array_equal(back[16:], there[16:])


def test_copies_and_clearing_happen_in_order_between_timed_events(open_stream):
    with open_stream() as cuda:
        assert round_trip(cuda, 0)
        with cuda.current():
            assert 0 < cuda.elapsed_ms(0, 1) < 1000


def test_a_captured_graph_runs_only_when_launched_and_reads_its_input_anew(open_stream):
    def enqueue():
        cuda.upload(address, there)
        cuda.download(back, address)
        return True

    with open_stream() as cuda, cuda.current():
        address, there, back = cuda.allocate(64), cuda.allocate_pinned(64), cuda.allocate_pinned(64)
        there[:], back[:] = 1, 0
        graph = cuda.capture(enqueue)
        assert (graph is None) == (cuda.name == "pycuda")
        cuda.synchronize()
        assert not back.any()
        for value in (7, 9) if graph else ():
            there[:] = value
            graph.launch()
            cuda.synchronize()
            assert (back == value).all()
        if graph:
            graph.destroy()


def test_a_capture_that_fails_leaves_the_stream_usable(open_stream):
    with open_stream() as cuda:
        with cuda.current():
            assert cuda.capture(lambda: False) is None
        assert round_trip(cuda, 0)


def test_threads_use_streams_that_another_thread_opened(open_stream):
    with open_stream() as first, open_stream() as second, ThreadPoolExecutor(2) as pool:
        for seed in range(0, 8, 2):
            assert list(pool.map(round_trip, (first, second), (seed, seed + 1))) == [True, True]


def test_running_out_of_memory_is_named_and_harms_nothing(open_stream):
    with open_stream() as cuda:
        with pytest.raises(GpuMemoryError), cuda.current():
            cuda.allocate(2**42)
        assert round_trip(cuda, 0)
