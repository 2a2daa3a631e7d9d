"""Dictionaries that keep only their latest entries, so that no peer can make one grow without end."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def put_last(entries: dict[_Key, _Value], key: _Key, value: _Value, most: int) -> _Value:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > most:
        del entries[next(iter(entries))]
    return value
