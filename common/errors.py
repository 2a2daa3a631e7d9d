"""The one exception that semlink raises for a fault that its user can fix."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from .addresses import without_secrets


class SemlinkError(Exception):
    """Bad input or a missing part. The message gives the cause and, where there is one, the fix.

    An address in the message loses its password, path and query, whoever wrote it there.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


@contextmanager
def needs_extra(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SemlinkError(
            f"{user} needs the package {error.name}. In semlink's checkout, run: pip install '.[{extra}]'"
        ) from error


def check_choice(kind: str, name: object, known: Collection[str]) -> None:
    if name not in tuple(known):
        raise SemlinkError(f"There is no {kind} {name!r}. Choose from {', '.join(known)}.")


def chosen(kind: str, names: Iterable[str], known: Iterable[str]) -> list[str]:
    """The known names that were asked for, in any case, each once."""
    by_lower, names = {name.lower(): name for name in known}, list(names)
    if unknown := [name for name in names if name.lower() not in by_lower]:
        raise SemlinkError(f"There is no {kind} {unknown[0]!r}. Choose from {', '.join(map(repr, by_lower.values()))}.")
    return list(dict.fromkeys(by_lower[name.lower()] for name in names))


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """A user's code, and the libraries that read their graph, may raise anything."""
    try:
        yield
    except SemlinkError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise SemlinkError(f"{subject}: {type(error).__name__}: {cause}.") from error
