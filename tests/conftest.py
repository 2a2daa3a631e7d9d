import gc
import os
import shutil

import pytest
from doubles.simulation import simulated_gpu
from hypothesis import settings
from semlink.engines.backend import open_backend
from semlink.engines.backends.cpu.library import import_onnxruntime
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE
from semlink.engines.parts.link import ENTROPY_TABLES
from semlink.engines.parts.table import PARTS
from semlink.runtime import SemlinkError, Transmitter, transmit
from semlink.runtime.codec.independent.entropy import EntropyTables
from shared_sessions import SharedSessions
from support import stereo_pairs, write_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import stays, and walking through all of PyTorch would slow every collection of garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _own_cores():
    """Each worker keeps to its share of the cores, or its libraries' threads would spin waiting for another's."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    if 1 < workers <= len(cores):
        os.sched_setaffinity(0, cores[int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")) % workers :: workers])
    return cores


@pytest.fixture(scope="session", autouse=True)
def _shared_sessions():
    with pytest.MonkeyPatch.context() as patch:
        try:
            onnxruntime = import_onnxruntime()
        except SemlinkError:  # As on some Jetsons, where the tests of TensorRT must still run.
            yield None
            return
        patch.setattr(onnxruntime, "InferenceSession", SharedSessions(onnxruntime.InferenceSession))
        yield onnxruntime.InferenceSession


@pytest.fixture
def two_cores(_own_cores, _shared_sessions):
    """For a test of work that is spread over threads. Its networks start threads of their own."""
    if len(_own_cores or ()) < 2:
        pytest.skip("needs Linux, and a second core")
    _shared_sessions.clear()
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _own_cores)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def int8():
    return open_backend(precision="int8")


@pytest.fixture(scope="session")
def tables(int8):
    return EntropyTables.from_arrays(int8.bundle.arrays(ENTROPY_TABLES))


@pytest.fixture
def gpu(tmp_path):
    """A simulated one, with the doubles of TensorRT 10.3 and of CUDA's driver."""
    with simulated_gpu(tmp_path / "cache") as device:
        yield device


@pytest.fixture
def bundle_copy(tmp_path):
    """The shipped link, without the other parts."""
    return shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle", ignore=shutil.ignore_patterns(*PARTS))


@pytest.fixture
def source(tmp_path):
    return write_folder(tmp_path / "source", stereo_pairs(4))


@pytest.fixture
def recording(tmp_path, int8):
    transmit(Transmitter(ratio=15, backend=int8), stereo_pairs(4), tmp_path / "clip.sem")
    return tmp_path / "clip.sem"
