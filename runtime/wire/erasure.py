"""A Reed-Solomon erasure code: any n of a group's n data rows and its parity rows give all the data back.

It is here because no erasure-coding package has a wheel for a Jetson. docs/format.md defines it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..support.c_calls import c_call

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


def parity_rows(data: Sequence[bytes], count: int, first: int = 0) -> list[bytes]:
    """Each is as long as the longest row of data. Their numbers run from `first`, and wrap."""
    length, rows = max(map(len, data)), np.arange(first, first + count) % MAX_PARITY_ROWS
    return [row.tobytes() for row in _times(_CAUCHY[rows, : len(data)], data, length)]


def missing_rows(group: range, rows: Mapping[int, bytes], parity: Mapping[int, bytes]) -> dict[int, bytes]:
    """Return those of a group's data rows that `rows` lacks, padded with zeros. There must be enough parity."""
    data = {place: rows[index] for place, index in enumerate(group) if index in rows}
    missing = [place for place in range(len(group)) if place not in data]
    used = list(parity)[: len(missing)]
    length = max(map(len, [*data.values(), *parity.values()]))
    known = _times(_CAUCHY[used][:, list(data)], list(data.values()), length)
    system = np.hstack([_CAUCHY[used][:, missing], _padded([parity[row] for row in used], length) ^ known])
    # Every square part of a Cauchy matrix has an inverse, so no pivot is zero.
    for pivot in range(len(missing)):
        scaled = _PRODUCT[_INVERSE[system[pivot, pivot]], system[pivot]]
        system ^= _PRODUCT[system[:, pivot]].take(scaled, 1)
        system[pivot] = scaled
    return {group[place]: solved[len(missing) :].tobytes() for place, solved in zip(missing, system, strict=True)}


Name = tuple[int, int]
_Equation = tuple[dict[Name, int], Bytes]
"""The factor of each missing row, and their sum."""


class Equations:
    """What parity over groups that overlap says of the data rows that are missing. All rows are padded to `length`."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._by_first: dict[Name, _Equation] = {}
        """Each under its lowest name, which no other one holds."""

    def will_give(self, name: Name) -> bool:
        """Whether this row follows once the later ones are there."""
        return name in self._by_first

    def forget(self, before: Name) -> None:
        self._by_first = {name: each for name, each in self._by_first.items() if name >= before}

    def add_parity(
        self, row: int, data: bytes, group: Sequence[Name], known: Mapping[Name, bytes]
    ) -> dict[Name, bytes]:
        """Return the rows that it completes."""
        places = [place for place, name in enumerate(group) if name in known]
        if len(places) == len(group):
            return {}
        total = _times(_CAUCHY[[row]][:, places], [known[group[place]] for place in places], self._length)[0]
        factors = {name: int(_CAUCHY[row, place]) for place, name in enumerate(group) if name not in known}
        return self._add((factors, total ^ _padded([data], self._length)[0]))

    def add_data(self, name: Name, data: bytes) -> dict[Name, bytes]:
        """Return the other rows that it completes."""
        if not any(name in factors for factors, _ in self._by_first.values()):
            return {}
        solved = self._add(({name: 1}, _padded([data], self._length)[0]))
        return {other: row for other, row in solved.items() if other != name}

    def _add(self, new: _Equation) -> dict[Name, bytes]:
        held = self._by_first
        for name in new[0].keys() & held.keys():
            new = _plus(new, new[0][name], held[name])
        if not new[0] or len(held) >= MAX_PARITY_ROWS:
            return {}
        first = min(new[0])
        new = _plus(({}, np.zeros_like(new[1])), _INVERSE[new[0][first]], new)
        held |= {name: _plus(each, each[0][first], new) for name, each in held.items() if first in each[0]}
        held[first] = new
        return {name: held.pop(name)[1].tobytes() for name in sorted(held) if len(held[name][0]) == 1}


def _plus(equation: _Equation, factor: int, other: _Equation) -> _Equation:
    products, factors = _PRODUCT[factor], dict(equation[0])
    for name, each in other[0].items():
        factors[name] = factors.get(name, 0) ^ int(products[each])
    return {name: each for name, each in factors.items() if each}, equation[1] ^ products.take(other[1])


def _padded(rows: Sequence[bytes], length: int) -> Bytes:
    return np.frombuffer(b"".join(row.ljust(length, b"\0") for row in rows), np.uint8).reshape(len(rows), length)


def _times(matrix: Bytes, rows: Sequence[bytes], length: int) -> Bytes:
    padded = _padded(rows, length + -length % _RUN_BYTES)
    factors, sums = np.ascontiguousarray(matrix), np.empty((len(matrix), padded.shape[1]), np.uint8)
    c_call("multiply_rows", sums, factors, padded, *factors.reshape(len(sums), len(rows)).shape, padded.shape[1])
    return sums[:, :length]
