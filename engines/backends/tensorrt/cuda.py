"""The seam between the TensorRT runner and CUDA: one stream on the first GPU's primary context."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError

Shape = tuple[int, ...]
Bytes = NDArray[np.uint8]
_IMPLEMENTATIONS = {"cuda.bindings.driver": ".cuda_bindings", "pycuda.driver": ".cuda_pycuda"}


class GpuMemoryError(SemlinkError):
    def __init__(self, doing: str) -> None:
        super().__init__(
            f"The GPU ran out of memory while {doing}. Stop other programs that use it, or run `semlink build` with a "
            "smaller --size or --batch, or for one --side."
        )


class NoGpuError(SemlinkError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"CUDA finds no GPU ({str(cause).rstrip('.')}). Install NVIDIA's driver, start a container with "
            "--runtime nvidia, or use --backend onnxruntime."
        )


class Graph(Protocol):
    def launch(self) -> None: ...

    def destroy(self) -> None: ...


class Cuda(Protocol):
    """It owns all that it allocates. Every method but `close` needs `current`, in whichever thread calls it."""

    name: str
    gpu: str
    """The GPU's name and compute capability."""
    is_integrated: bool
    driver_version: int
    """The newest CUDA that the driver runs, as 12060 for 12.6."""
    stream_handle: int

    def current(self) -> AbstractContextManager[None]:
        """Make the context current in this thread, and afterwards restore the one before."""

    def allocate(self, size_bytes: int) -> int:
        """Return the address of new device memory."""

    def allocate_pinned(self, size_bytes: int) -> Bytes: ...

    def upload(self, address: int, pinned: Bytes) -> None:
        """Queue a copy. `pinned` must stay as it is until `synchronize`."""

    def download(self, pinned: Bytes, address: int) -> None:
        """Queue a copy, which is there after `synchronize`."""

    def zero(self, address: int, size_bytes: int) -> None:
        """Queue the clearing of device memory."""

    def synchronize(self) -> None: ...

    def record(self, event: int) -> None:
        """Queue a time stamp. Events go by number, and each is made on first use."""

    def elapsed_ms(self, start: int, end: int) -> float:
        """The GPU's time between two events, after `synchronize`."""

    def capture(self, enqueue: Callable[[], bool]) -> Graph | None:
        """Record what `enqueue` puts on the stream, without running it. Return None where that cannot be done."""
        return None

    def close(self) -> None:
        """Free everything. The stream must be idle."""


def open_cuda() -> Cuda:
    """Through cuda-bindings where it is installed, since pycuda has no CUDA graphs."""
    for package, implementation in _IMPLEMENTATIONS.items():
        try:
            import_module(package)
        except ModuleNotFoundError:
            continue
        except ImportError as error:  # pycuda links the driver's library.
            raise NoGpuError(error) from error
        return import_module(implementation, __package__).open_stream()
    raise SemlinkError(
        "TensorRT needs cuda-bindings or pycuda. In semlink's checkout, run: pip install '.[gpu]', "
        "or on a Jetson: pip install '.[jetson]'"
    )
