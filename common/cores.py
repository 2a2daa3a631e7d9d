"""How much of the machine a process may use."""

import os

_MAX_THREADS = 8


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """For one piece of work. A frame is too small to keep more busy."""
    return min(core_count(), _MAX_THREADS)
