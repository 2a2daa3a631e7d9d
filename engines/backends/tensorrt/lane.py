"""A CUDA stream with all that lives on it: the stages of one end of a link, and their buffers."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from .cuda import Bytes, Cuda, open_cuda


class Lane:
    """It closes itself when it is collected, or when Python exits."""

    def __init__(self) -> None:
        self.cuda = open_cuda()
        self.cleanups = ExitStack()
        """Run at closing, with the stream idle and the context current. They must not refer to the lane."""
        self.syncs = 0
        self._lock = threading.RLock()
        self.close = weakref.finalize(self, _shut_down, self.cuda, self.cleanups, self._lock)

    @contextmanager
    def entered(self) -> Iterator[Cuda]:
        with self._lock:
            if not self.close.alive:
                raise SemlinkError("This transmitter or receiver is closed.")
            with self.cuda.current():
                yield self.cuda

    def synchronize(self) -> None:
        self.cuda.synchronize()
        self.syncs += 1


def _shut_down(cuda: Cuda, cleanups: ExitStack, lock: threading.RLock) -> None:
    with lock:
        try:
            with cuda.current(), cleanups:
                cuda.synchronize()
        finally:
            cuda.close()


class Buffer:
    """One tensor's memory, of its largest size. Each half is allocated once, on first use. Enter the lane first."""

    def __init__(self, lane: Lane, size_bytes: int) -> None:
        self._lane, self._size_bytes = lane, size_bytes
        self._address: int | None = None
        self._pinned: Bytes | None = None
        self._uploaded_at = -1

    @property
    def address(self) -> int:
        self._address = self._address or self._lane.cuda.allocate(self._size_bytes)
        return self._address

    def upload(self, array: NDArray[Any]) -> int:
        if self._uploaded_at == self._lane.syncs:
            # The last copy may not have left the pinned memory yet.
            self._lane.synchronize()
        pinned = self.staging(array.nbytes)
        pinned.view(array.dtype).reshape(array.shape)[...] = array
        self._lane.cuda.upload(self.address, pinned)
        self._uploaded_at = self._lane.syncs
        return self.address

    def download(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        pinned = self.staging(math.prod(shape) * dtype.itemsize)
        self._lane.cuda.download(pinned, self.address)
        self._lane.synchronize()
        return pinned.view(dtype).reshape(shape).copy()

    def staging(self, size_bytes: int) -> Bytes:
        if self._pinned is None:
            self._pinned = self._lane.cuda.allocate_pinned(self._size_bytes)
        return self._pinned[:size_bytes]
