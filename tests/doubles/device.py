"""A simulated GPU that is strict where a real one would corrupt a result or crash."""

import itertools
import threading
from collections import Counter

import numpy as np

KERNEL_MS, COPY_MS_PER_BYTE = 2.0, 1e-6
installed = None
"""The device that the doubles are talking to."""


class Stream:
    """Work runs only at `synchronize`, so a result that is read early, or an input that is changed early, shows."""

    def __init__(self):
        self.queued = []
        self.captured = None

    def put(self, work):
        (self.queued if self.captured is None else self.captured).append(work)


class Device:
    name = "Simulated GPU"
    is_integrated = False
    driver_version = 13000

    def __init__(self):
        self.free_bytes = 2**32
        self.counts = Counter()
        self.memory, self.pinned, self.streams, self.graphs = {}, {}, {}, {}
        self.events = {}
        self.clock_ms = 0.0
        """Only work moves it: a copy by its bytes, and anything else by `KERNEL_MS`."""
        self.has_context = False
        self._handles = itertools.count(2**32, 2**32)
        self._thread = threading.local()

    @property
    def is_clean(self):
        held = self.memory, self.pinned, self.streams, self.graphs, self.events
        return not (any(held) or self.depth)

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def push(self):
        assert self.has_context, "the context was not retained"
        self._thread.depth = self.depth + 1

    def pop(self):
        self.require_context()
        self._thread.depth -= 1

    def require_context(self):
        assert self.depth > 0, "no context is current in this thread"

    def allocate(self, size_bytes):
        """Return None when memory has run out."""
        self.require_context()
        if size_bytes > self.free_bytes:
            return None
        self.free_bytes -= size_bytes
        self.counts["allocations"] += 1
        return self._keep(self.memory, np.full(size_bytes, 0xFF, np.uint8))

    def free(self, address):
        self.require_context()
        self.free_bytes += self.memory.pop(address).nbytes

    def allocate_pinned(self, size_bytes):
        self.require_context()
        self.counts["allocations"] += 1
        array = np.full(size_bytes, 0xFF, np.uint8)
        self.pinned[array.ctypes.data] = array
        return array

    def free_pinned(self, address):
        self.require_context()
        del self.pinned[address]

    def view(self, address, size_bytes):
        assert size_bytes <= self.memory[address].nbytes, "past the end of a buffer"
        return self.memory[address][:size_bytes]

    def new_stream(self):
        self.require_context()
        return self._keep(self.streams, Stream())

    def destroy_stream(self, handle):
        self.require_context()
        assert not self.streams.pop(handle).queued, "work was left on a stream"

    def copy(self, direction, address, host_address, size_bytes, stream):
        self.require_context()
        assert host_address in self.pinned, "an asynchronous copy needs pinned memory"
        self.counts[direction] += 1
        self.counts[f"bytes of {direction}"] += size_bytes

        def work():
            ends = self.view(address, size_bytes), self.pinned[host_address][:size_bytes]
            np.copyto(*(ends if direction == "uploads" else ends[::-1]))

        work.duration_ms = COPY_MS_PER_BYTE * size_bytes
        self.streams[stream].put(work)

    def fill(self, address, value, size_bytes, stream):
        self.require_context()
        self.streams[stream].put(lambda: self.view(address, size_bytes).fill(value))

    def synchronize(self, handle):
        self.require_context()
        self.counts["synchronisations"] += 1
        stream = self.streams[handle]
        assert stream.captured is None, "a stream cannot be waited for while it is captured"
        while stream.queued:
            work = stream.queued.pop(0)
            work()
            self.clock_ms += getattr(work, "duration_ms", KERNEL_MS)

    def new_event(self):
        self.require_context()
        return self._keep(self.events, None)

    def destroy_event(self, handle):
        self.require_context()
        del self.events[handle]

    def record(self, handle, stream):
        self.require_context()
        self.events[handle] = None

        def work():
            self.events[handle] = self.clock_ms

        work.duration_ms = 0
        self.streams[stream].put(work)

    def elapsed_ms(self, start, end):
        self.require_context()
        assert None not in (self.events[start], self.events[end]), "an event was read before it happened"
        return self.events[end] - self.events[start]

    def keep_graph(self, work):
        self.require_context()
        return self._keep(self.graphs, work)

    def _keep(self, table, value):
        handle = next(self._handles)
        table[handle] = value
        return handle
