"""Calling the runtime's C files, which pip compiles into one library. They run with the interpreter's lock released."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from ...common.errors import SemlinkError

POINTER, INT = ctypes.c_void_p, ctypes.c_int32


@cache
def c_function(name: str, arguments: Sequence[type[Any]], result: type[Any] | None = None) -> Callable[..., Any]:
    spec = find_spec(".._compiled", __package__)
    function: Any = getattr(ctypes.CDLL(spec.origin), name, None) if spec else None
    if function is None:
        raise SemlinkError(
            "semlink's C files are not compiled, or have changed since. Install it with pip, which needs a C compiler."
        )
    function.argtypes, function.restype = arguments, result
    return function  # type: ignore[no-any-return]


def addresses(*arrays: NDArray[Any]) -> tuple[int, ...]:
    """The caller keeps the arrays alive."""
    return tuple(array.ctypes.data for array in arrays)
