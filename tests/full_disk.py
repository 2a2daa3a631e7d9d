"""A disk that fills up."""

import resource
from contextlib import contextmanager


@contextmanager
def disk_with_room(size_bytes):
    """The kernel cuts a write short at this size and fails the next, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
