"""Long work says here how far it is, and whoever shows that listens."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

Listener = Callable[[str, int, int | None], None]
_Item = TypeVar("_Item")
_listeners: list[Listener] = []


def progress(work: str, done: int = 0, total: int | None = None) -> None:
    for listener in _listeners:
        listener(work, done, total)


def tracked(work: str, items: Collection[_Item]) -> Iterator[_Item]:
    for done, item in enumerate(items):
        progress(work, done, len(items))
        yield item


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
