"""Building one engine, in a process of its own: the builder can crash, and it keeps memory that a Jetson needs."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pydantic import BaseModel

from ....common.errors import SemlinkError
from ....common.progress import progress
from ...bundle.engine_store import read_sealed, write_sealed
from .cuda import GpuMemoryError, Shape
from .library import error_log, import_tensorrt, speaks_of_memory

_HEARTBEAT_S = 1.0
_GRAPH = "graph.onnx"


class Job(BaseModel):
    library: str
    data_folder: Path | None
    """Where the graph has its external data."""
    engine: Path
    timing_cache: Path
    workspace_mb: int
    profile: dict[str, tuple[Shape, Shape, Shape]]
    """The smallest, usual and largest shape of each input."""


def run_job(job: Job, graph: bytes, name: str) -> None:
    start_s = time.monotonic()
    # -I would hide a user's PYTHONPATH, so the working folder alone is kept off the path.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        (Path(folder) / _GRAPH).write_bytes(graph)
        command = [sys.executable, "-m", __name__, job.model_dump_json()]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as child:
            try:
                while child.poll() is None:
                    try:
                        child.wait(_HEARTBEAT_S)
                    except subprocess.TimeoutExpired:
                        progress(f"Building {name}, {time.monotonic() - start_s:.0f} s")
            finally:
                child.kill()
        log.seek(0)
        cause = "".join(log.read().strip().splitlines()[-1:])
    if child.returncode == -signal.SIGKILL or (child.returncode and speaks_of_memory(cause)):
        raise GpuMemoryError(f"building {name}")
    if child.returncode:
        cause = f"it crashed with {signal.Signals(-child.returncode).name}" if child.returncode < 0 else cause
        raise SemlinkError(
            f"TensorRT could not build {name}: {cause.rstrip('.')}. The engines before it are kept. "
            "Try another --precision, or run `semlink doctor`."
        )


def _build(job: Job) -> None:
    trt = import_tensorrt(job.library)
    log = error_log(trt)
    try:
        builder = trt.Builder(log)
    except TypeError as error:  # How pybind11 reports a constructor that failed.
        sys.exit(log.cause(error))
    # The graph's types are the engine's. Version 10 must be told so, and later ones know no other way.
    is_version_10 = job.library == "tensorrt" and trt.__version__.startswith("10.")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if is_version_10 else 0)
    parser = trt.OnnxParser(network, log)
    # The parser looks for external data beside the path that it is given.
    if not parser.parse(Path(_GRAPH).read_bytes(), str((job.data_folder or Path()) / _GRAPH)):
        sys.exit(log.cause(parser.get_error(0)))
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job.workspace_mb * 2**20)
    # TF32 has FP16's ten bits, and would undo the choice of what stays in FP32.
    config.clear_flag(trt.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    for name, shapes in job.profile.items():
        profile.set_shape(name, *shapes)
    config.add_optimization_profile(profile)
    timings = config.create_timing_cache(read_sealed(job.timing_cache) or b"")
    config.set_timing_cache(timings, False)
    log.messages.clear()
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        sys.exit(log.cause())
    write_sealed(job.engine, bytes(engine))
    write_sealed(job.timing_cache, bytes(timings.serialize()))


if __name__ == "__main__":
    _build(Job.model_validate_json(sys.argv[1]))
