"""The CUDA seam through NVIDIA's cuda-bindings."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from ....common.errors import SemlinkError
from .cuda import Bytes, Cuda, GpuMemoryError, Graph, NoGpuError


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each call returns its status, then any result."""
    status, *results = returned
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise GpuMemoryError("making buffers")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise SemlinkError(f"CUDA failed with {status.name}. Run `semlink doctor`.")
    return results[0] if results else None


@cache
def _primary_context() -> Any:
    """Releasing it would destroy what TensorRT keeps from one engine to the next."""
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(0))))


@dataclass(frozen=True)
class _Graph:
    executable: Any
    stream: Any

    def launch(self) -> None:
        _checked(driver.cuGraphLaunch(self.executable, self.stream))

    def destroy(self) -> None:
        driver.cuGraphExecDestroy(self.executable)


class _Bindings(Cuda):
    name = "cuda-bindings"

    def __init__(self, device: Any) -> None:
        attribute = driver.CUdevice_attribute
        major = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        gpu_name = _checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        self.gpu = f"{gpu_name} sm{major}{minor}"
        self.is_integrated = bool(
            _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED, device))
        )
        self.driver_version = _checked(driver.cuDriverGetVersion())
        self._context, self._owned = _primary_context(), ExitStack()
        with self.current():
            self._stream = _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        self._owned.callback(driver.cuStreamDestroy, self._stream)
        self.stream_handle = int(self._stream)
        self._events: dict[int, Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def allocate(self, size_bytes: int) -> int:
        pointer = _checked(driver.cuMemAlloc(size_bytes))
        self._owned.callback(driver.cuMemFree, pointer)
        return int(pointer)

    def allocate_pinned(self, size_bytes: int) -> Bytes:
        address = _checked(driver.cuMemHostAlloc(size_bytes, 0))
        self._owned.callback(driver.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(int(address)))

    def upload(self, address: int, pinned: Bytes) -> None:
        _checked(driver.cuMemcpyHtoDAsync(address, pinned.ctypes.data, pinned.nbytes, self._stream))

    def download(self, pinned: Bytes, address: int) -> None:
        _checked(driver.cuMemcpyDtoHAsync(pinned.ctypes.data, address, pinned.nbytes, self._stream))

    def zero(self, address: int, size_bytes: int) -> None:
        _checked(driver.cuMemsetD8Async(address, 0, size_bytes, self._stream))

    def synchronize(self) -> None:
        _checked(driver.cuStreamSynchronize(self._stream))

    def record(self, event: int) -> None:
        if event not in self._events:
            self._events[event] = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DEFAULT.value))
            self._owned.callback(driver.cuEventDestroy, self._events[event])
        _checked(driver.cuEventRecord(self._events[event], self._stream))

    def elapsed_ms(self, start: int, end: int) -> float:
        return float(_checked(driver.cuEventElapsedTime(self._events[start], self._events[end])))

    def capture(self, enqueue: Callable[[], bool]) -> Graph | None:
        # Relaxed, so that the other end of a link may allocate or free meanwhile.
        _checked(driver.cuStreamBeginCapture(self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            queued = enqueue()
        finally:
            status, graph = driver.cuStreamEndCapture(self._stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        try:
            return _Graph(_checked(driver.cuGraphInstantiate(graph, 0)), self._stream) if queued else None
        finally:
            driver.cuGraphDestroy(graph)

    def close(self) -> None:
        with self.current():
            self._owned.close()


def open_stream() -> Cuda:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise NoGpuError("NVIDIA's driver library is missing") from error
    if status != driver.CUresult.CUDA_SUCCESS:
        raise NoGpuError(status.name)
    return _Bindings(_checked(driver.cuDeviceGet(0)))
