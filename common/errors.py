"""The one exception that semlink raises for a fault that its user can fix."""

from collections.abc import Iterator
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
