"""A thread for sound's slow work, which gives way to the pictures."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

_NICENESS = 5


def background_worker(name: str) -> ThreadPoolExecutor:
    """Load networks in it too: their own threads take on the priority of the thread that starts them."""
    return ThreadPoolExecutor(1, name, _give_way)


def _give_way() -> None:
    """Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, min(19, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS))
