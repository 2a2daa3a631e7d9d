"""Calling the runtime's C files, which pip compiles into one library. They run with the interpreter's lock released."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError

POINTER, INT = ctypes.c_void_p, ctypes.c_int32


def c_call(name: str, *arguments: Any) -> int:
    """Arrays and structures go as pointers, None as NULL, and numbers as int32_t. So does any result come back."""
    return _function(name)(*map(_passed, arguments))


def _passed(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return POINTER(argument.ctypes.data)
    return ctypes.byref(argument) if isinstance(argument, ctypes.Structure) else argument


@cache
def _function(name: str) -> Callable[..., int]:
    spec = find_spec(".._compiled", __package__)
    function: Any = getattr(ctypes.CDLL(spec.origin), name, None) if spec else None
    if function is None:
        raise SemlinkError(
            "semlink's C files are not compiled, or have changed since. Install it with pip, which needs a C compiler."
        )
    return function  # type: ignore[no-any-return]


def addresses(*arrays: NDArray[Any]) -> tuple[int, ...]:
    """For a structure's fields. The caller keeps the arrays alive."""
    return tuple(array.ctypes.data for array in arrays)
