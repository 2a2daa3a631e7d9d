"""The CUDA seam through pycuda."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from pycuda import driver

from ....common.errors import SemlinkError
from .cuda import Bytes, Cuda, GpuMemoryError, NoGpuError

_NON_BLOCKING = 1


@cache
def _primary_context() -> Any:
    """TensorRT uses this one. One from make_context aborts a threaded program at exit."""
    return driver.Device(0).retain_primary_context()


class _PyCuda(Cuda):
    name = "pycuda"

    def __init__(self, device: Any) -> None:
        major, minor = device.compute_capability()
        self.gpu = f"{device.name()} sm{major}{minor}"
        self.is_integrated = bool(device.get_attribute(driver.device_attribute.INTEGRATED))
        self.driver_version = driver.get_driver_version()
        self._context, self._owned = _primary_context(), ExitStack()
        with self.current():
            self._stream = driver.Stream(_NON_BLOCKING)
        self.stream_handle = self._stream.handle
        self._events: defaultdict[int, Any] = defaultdict(driver.Event)
        self._owned.callback(self._events.clear)

    @contextmanager
    def current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        except driver.MemoryError as error:
            raise GpuMemoryError("making buffers") from error
        except driver.Error as error:
            raise SemlinkError(f"CUDA failed: {error}. Run `semlink doctor`.") from error
        finally:
            driver.Context.pop()

    def allocate(self, size_bytes: int) -> int:
        allocation = driver.mem_alloc(size_bytes)
        self._owned.callback(allocation.free)
        return int(allocation)

    def allocate_pinned(self, size_bytes: int) -> Bytes:
        pinned = driver.pagelocked_empty(size_bytes, np.uint8)
        self._owned.callback(pinned.base.free)
        return pinned

    def upload(self, address: int, pinned: Bytes) -> None:
        driver.memcpy_htod_async(address, pinned, self._stream)

    def download(self, pinned: Bytes, address: int) -> None:
        driver.memcpy_dtoh_async(pinned, address, self._stream)

    def zero(self, address: int, size_bytes: int) -> None:
        driver.memset_d8_async(address, 0, size_bytes, self._stream)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def record(self, event: int) -> None:
        self._events[event].record(self._stream)

    def elapsed_ms(self, start: int, end: int) -> float:
        return float(self._events[start].time_till(self._events[end]))

    def close(self) -> None:
        with self.current():
            self._owned.close()
            del self._stream


def open_stream() -> Cuda:
    try:
        driver.init()
        device = driver.Device(0)
    except driver.Error as error:
        raise NoGpuError(error) from error
    return _PyCuda(device)
