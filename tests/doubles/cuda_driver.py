"""Stand-ins for the functions of cuda.bindings.driver. Its enums and handle types stay the real ones."""

# ruff: noqa: N802, N803 - the names are NVIDIA's.
from cuda.bindings import driver

from doubles import device

_OK = driver.CUresult.CUDA_SUCCESS
_CAPABILITY = {
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 8,
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: 7,
}


def cuInit(Flags):
    return (_OK,)


def cuDeviceGet(ordinal):
    return _OK, driver.CUdevice(ordinal)


def cuDeviceGetAttribute(attrib, dev):
    if attrib == driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return _OK, int(device.installed.is_integrated)
    return _OK, _CAPABILITY[attrib]


def cuDriverGetVersion():
    return _OK, device.installed.driver_version


def cuDeviceGetName(length, dev):
    return _OK, (device.installed.name.encode() + b"\0").ljust(length)


def cuDevicePrimaryCtxRetain(dev):
    device.installed.counts["context retains"] += 1
    device.installed.has_context = True
    return _OK, driver.CUcontext(1)


def cuCtxPushCurrent(ctx):
    device.installed.push()
    return (_OK,)


def cuCtxPopCurrent():
    device.installed.pop()
    return _OK, driver.CUcontext(1)


def cuStreamCreate(Flags):
    return _OK, driver.CUstream(device.installed.new_stream())


def cuStreamDestroy(hStream):
    device.installed.destroy_stream(int(hStream))
    return (_OK,)


def cuStreamSynchronize(hStream):
    device.installed.synchronize(int(hStream))
    return (_OK,)


def cuMemAlloc(bytesize):
    address = device.installed.allocate(bytesize)
    return (_OK, driver.CUdeviceptr(address)) if address else (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)


def cuMemFree(dptr):
    device.installed.free(int(dptr))
    return (_OK,)


def cuMemHostAlloc(bytesize, Flags):
    return _OK, device.installed.allocate_pinned(bytesize).ctypes.data


def cuMemFreeHost(p):
    device.installed.free_pinned(p)
    return (_OK,)


def cuMemcpyHtoDAsync(dstDevice, srcHost, ByteCount, hStream):
    device.installed.copy("uploads", int(dstDevice), srcHost, ByteCount, int(hStream))
    return (_OK,)


def cuMemcpyDtoHAsync(dstHost, srcDevice, ByteCount, hStream):
    device.installed.copy("downloads", int(srcDevice), dstHost, ByteCount, int(hStream))
    return (_OK,)


def cuMemsetD8Async(dstDevice, uc, N, hStream):
    device.installed.fill(int(dstDevice), uc, N, int(hStream))
    return (_OK,)


def cuStreamBeginCapture(hStream, mode):
    device.installed.counts["captures"] += 1
    assert isinstance(mode, driver.CUstreamCaptureMode)
    device.installed.streams[int(hStream)].captured = []
    return (_OK,)


def cuStreamEndCapture(hStream):
    stream = device.installed.streams[int(hStream)]
    work, stream.captured = stream.captured, None
    return _OK, driver.CUgraph(device.installed.keep_graph(work))


def cuGraphInstantiate(hGraph, flags):
    return _OK, driver.CUgraphExec(device.installed.keep_graph(device.installed.graphs[int(hGraph)]))


def cuGraphDestroy(hGraph):
    del device.installed.graphs[int(hGraph)]
    return (_OK,)


def cuGraphExecDestroy(hGraphExec):
    return cuGraphDestroy(hGraphExec)


def cuGraphLaunch(hGraphExec, hStream):
    device.installed.require_context()
    device.installed.counts["graph launches"] += 1
    for work in device.installed.graphs[int(hGraphExec)]:
        device.installed.streams[int(hStream)].put(work)
    return (_OK,)


def cuEventCreate(Flags):
    return _OK, driver.CUevent(device.installed.new_event())


def cuEventRecord(hEvent, hStream):
    device.installed.record(int(hEvent), int(hStream))
    return (_OK,)


def cuEventElapsedTime(hStart, hEnd):
    return _OK, device.installed.elapsed_ms(int(hStart), int(hEnd))


def cuEventDestroy(hEvent):
    device.installed.destroy_event(int(hEvent))
    return (_OK,)


FUNCTIONS = {name: function for name, function in globals().items() if name.startswith("cu")}
