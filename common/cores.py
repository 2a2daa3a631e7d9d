"""How much of the machine a process may use."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_MAX_THREADS = 8
_NICENESS = 5
"""Where the cores are too few for both, the pictures get three times the share of the work beside them."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """For one piece of work. A frame is too small to keep more busy."""
    return min(core_count(), _MAX_THREADS)


def give_way() -> None:
    """Lower this thread's priority, and that of any which it starts. Only Linux has one for each thread."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        with suppress(OSError):  # A sandbox may forbid it.
            os.setpriority(os.PRIO_PROCESS, thread, min(19, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS))


def background_worker(name: str) -> ThreadPoolExecutor:
    """A thread that gives way to the pictures. Load networks in it too, so that their own threads do."""
    return ThreadPoolExecutor(1, name, give_way)
