"""A CUDA stream with all that lives on it: the stages of one end of a link, and their buffers."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from .cuda import Bytes, Cuda, Shape, open_cuda


class _Lease:
    """A lane's memory is freed once neither the open lane nor a lent array holds this, so no reader outlives it."""

    def __init__(self, cuda: Cuda) -> None:
        self.cuda = cuda
        weakref.finalize(self, cuda.close)


class Lane:
    """It closes itself when it is collected, or when Python exits."""

    def __init__(self) -> None:
        self.cuda = open_cuda()
        self.cleanups = ExitStack()
        """Run at closing, with the stream idle and the context current. They must not refer to the lane."""
        self.syncs = 0
        self.lock = threading.RLock()
        self._buffers = weakref.WeakValueDictionary[tuple[str, int, str], Buffer]()
        lease = _Lease(self.cuda)
        self.lease = weakref.ref(lease)
        self.close = weakref.finalize(self, _shut_down, lease, self.cleanups, self.lock)

    @contextmanager
    def entered(self) -> Iterator[Cuda]:
        with self.lock:
            if not self.close.alive:
                raise SemlinkError("This transmitter or receiver is closed.")
            with self.cuda.current():
                yield self.cuda

    def buffer(self, name: str, values: int, dtype: str) -> "Buffer":
        """Every stage finds a tensor at one address, whoever put it there, so CUDA graphs stay valid."""
        return self._buffers.setdefault((name, values, dtype), Buffer(self, values, np.dtype(dtype)))

    def synchronize(self) -> None:
        self.cuda.synchronize()
        self.syncs += 1


def _shut_down(lease: _Lease, cleanups: ExitStack, lock: threading.RLock) -> None:
    with lock, lease.cuda.current(), cleanups:
        lease.cuda.synchronize()


class Buffer:
    """One tensor's memory, of its largest size. Each half is allocated once, on first use. Enter the lane first."""

    def __init__(self, lane: Lane, values: int, dtype: np.dtype[Any]) -> None:
        self.lane, self.dtype, self._size_bytes = lane, dtype, values * dtype.itemsize
        self.version = 0
        """Whoever writes to the device's half counts it up."""
        self._address: int | None = None
        self._pinned: Bytes | None = None
        self._last_upload: tuple[int, Shape] = (-1, ())
        """The version that it made, and its shape."""
        self._uploaded_at = -1

    @property
    def address(self) -> int:
        self._address = self._address or self.lane.cuda.allocate(self._size_bytes)
        return self._address

    def upload(self, array: NDArray[Any]) -> None:
        """Zeros that are broadcast from one value are made on the device."""
        lane = self.lane
        if not any(array.strides) and not array.flat[0]:
            lane.cuda.zero(self.address, array.size * self.dtype.itemsize)
            self.version += 1
            return
        if self._uploaded_at == lane.syncs:
            if self._last_upload == (self.version, array.shape) and np.array_equal(self.staged(array.shape), array):
                return
            # The last copy may not have left the pinned memory yet.
            lane.synchronize()
        copy_into(self.staged(array.shape), array)
        self.queue_upload(array.shape)
        self.version += 1
        self._uploaded_at, self._last_upload = lane.syncs, (self.version, array.shape)

    def queue_upload(self, shape: Shape) -> None:
        self.lane.cuda.upload(self.address, self._staging(shape))

    def queue_download(self, shape: Shape) -> None:
        self.lane.cuda.download(self._staging(shape), self.address)

    def staged(self, shape: Shape) -> NDArray[Any]:
        """A view of the pinned half."""
        return self._staging(shape).view(self.dtype).reshape(shape)

    def lent(self, shape: Shape) -> NDArray[Any]:
        """Likewise, but safe to read after the lane has closed."""
        loan = SimpleNamespace(__array_interface__=self.staged(shape).__array_interface__, lease=self.lane.lease())
        return np.asarray(loan)

    def _staging(self, shape: Shape) -> Bytes:
        if self._pinned is None:
            self._pinned = self.lane.cuda.allocate_pinned(self._size_bytes)
        return self._pinned[: math.prod(shape) * self.dtype.itemsize]


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    """`target` is contiguous. Between float32 and float16, NumPy is slower than the bus that this is to spare."""
    if target.dtype == source.dtype:
        target[...] = source
        return
    rows_in, rows_out = (each.reshape(-1, each.shape[-1]) for each in (source, target))
    if hasattr(cv2, "convertFp16"):
        # OpenCV 4 holds float16 as int16, and does no arithmetic on it.
        cv2.convertFp16(*(each.view(np.int16) if each.dtype == np.float16 else each for each in (rows_in, rows_out)))
    else:
        cv2.add(rows_in, 0, rows_out, dtype=cv2.CV_16F if target.dtype == np.float16 else cv2.CV_32F)  # type: ignore[call-overload]
