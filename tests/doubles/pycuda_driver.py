"""A stand-in for pycuda.driver, after its documentation. The real one cannot be imported without NVIDIA's driver."""

import enum

import numpy as np

from doubles import device


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def init(flags=0):
    pass


def get_driver_version():
    return device.installed.driver_version


device_attribute = enum.Enum("device_attribute", ["INTEGRATED"])


class Device:
    def __init__(self, number):
        assert number == 0

    def name(self):
        return device.installed.name

    def compute_capability(self):
        return 8, 7

    def get_attribute(self, attr):
        assert attr == device_attribute.INTEGRATED
        return int(device.installed.is_integrated)

    def retain_primary_context(self):
        device.installed.counts["context retains"] += 1
        device.installed.has_context = True
        return Context()


class Context:
    def push(self):
        device.installed.push()

    @staticmethod
    def pop():
        device.installed.pop()


class Stream:
    def __init__(self, flags=0):
        self.handle = device.installed.new_stream()

    def synchronize(self):
        device.installed.synchronize(self.handle)

    def __del__(self):
        device.installed.destroy_stream(self.handle)


class Event:
    def __init__(self, flags=0):
        self._handle = device.installed.new_event()

    def record(self, stream=None):
        device.installed.record(self._handle, stream.handle)
        return self

    def time_till(self, event):
        return device.installed.elapsed_ms(self._handle, event._handle)

    def __del__(self):
        device.installed.destroy_event(self._handle)


class DeviceAllocation(int):
    def free(self):
        device.installed.free(self)


def mem_alloc(bytes):
    if address := device.installed.allocate(bytes):
        return DeviceAllocation(address)
    raise MemoryError("cuMemAlloc failed: out of memory")


class PagelockedHostAllocation:
    def __init__(self, array):
        self.__array_interface__ = array.__array_interface__

    def free(self):
        device.installed.free_pinned(self.__array_interface__["data"][0])


def pagelocked_empty(shape, dtype, order="C", mem_flags=0):
    assert dtype == np.uint8
    return np.asarray(PagelockedHostAllocation(device.installed.allocate_pinned(shape)))


def memcpy_htod_async(dest, src, stream=None):
    device.installed.copy("uploads", dest, src.ctypes.data, src.nbytes, stream.handle)


def memcpy_dtoh_async(dest, src, stream=None):
    device.installed.copy("downloads", src, dest.ctypes.data, dest.nbytes, stream.handle)


def memset_d8_async(dest, data, count, stream=None):
    device.installed.fill(dest, data, count, stream.handle)
