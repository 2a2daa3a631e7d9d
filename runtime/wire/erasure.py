"""A Reed-Solomon erasure code: any n of a group's n data rows and its parity rows give all the data back.

It is here because no erasure-coding package has a wheel for a Jetson. docs/format.md defines it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..support.c_calls import INT, POINTER, addresses, c_function

MAX_DATA_ROWS = MAX_PARITY_ROWS = 64
_POLYNOMIAL = 0x11D
_RUN_BYTES = 64
"""What erasure.c works on at a time."""
Bytes = NDArray[np.uint8]


def _products() -> Bytes:
    doubled, table = np.arange(256), np.zeros((256, 256), int)
    for bit in range(8):
        table ^= np.outer(doubled, np.arange(256) >> bit & 1)
        doubled = doubled << 1 ^ (doubled >> 7) * _POLYNOMIAL
    return table.astype(np.uint8)


_PRODUCT = _products()
_INVERSE = (_PRODUCT == 1).argmax(1)
_CAUCHY = _INVERSE[(MAX_DATA_ROWS + np.arange(MAX_PARITY_ROWS))[:, None] ^ np.arange(MAX_DATA_ROWS)].astype(np.uint8)


def parity_rows(data: Sequence[bytes], count: int) -> list[bytes]:
    """Each is as long as the longest row of data."""
    length = max(map(len, data))
    return [row.tobytes() for row in _times(_CAUCHY[:count, : len(data)], data, length)]


def missing_rows(count: int, data: Mapping[int, bytes], parity: Mapping[int, bytes]) -> dict[int, bytes]:
    """Return those of the `count` data rows that `data` lacks, padded with zeros. There must be enough parity."""
    missing = [row for row in range(count) if row not in data]
    used = list(parity)[: len(missing)]
    length = max(map(len, [*data.values(), *parity.values()]))
    known = _times(_CAUCHY[used][:, list(data)], list(data.values()), length)
    system = np.hstack([_CAUCHY[used][:, missing], _padded([parity[row] for row in used], length) ^ known])
    # Every square part of a Cauchy matrix has an inverse, so no pivot is zero.
    for pivot in range(len(missing)):
        scaled = _PRODUCT[_INVERSE[system[pivot, pivot]], system[pivot]]
        system ^= _PRODUCT[system[:, pivot]].take(scaled, 1)
        system[pivot] = scaled
    return {row: solved[len(missing) :].tobytes() for row, solved in zip(missing, system, strict=True)}


def _padded(rows: Sequence[bytes], length: int) -> Bytes:
    return np.frombuffer(b"".join(row.ljust(length, b"\0") for row in rows), np.uint8).reshape(len(rows), length)


def _times(matrix: Bytes, rows: Sequence[bytes], length: int) -> Bytes:
    padded = _padded(rows, length + -length % _RUN_BYTES)
    factors, sums = np.ascontiguousarray(matrix), np.empty((len(matrix), padded.shape[1]), np.uint8)
    multiply = c_function("multiply_rows", (POINTER, POINTER, POINTER, INT, INT, INT))
    multiply(*addresses(sums, factors, padded), *factors.reshape(len(sums), len(rows)).shape, padded.shape[1])
    return sums[:, :length]
