"""A stand-in for the tensorrt package. An engine is its ONNX graph with the builder's settings in front.

The builder runs in a process of its own, so the version and any fault come from the environment.
"""

import enum
import json
import math
import os
import signal

import numpy as np

from doubles import device

__version__ = os.environ.get("DOUBLE_TENSORRT_VERSION", "10.3.0")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
MemoryPoolType = enum.Enum("MemoryPoolType", ["WORKSPACE"])
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
_MAGIC = b"double "
_DTYPES = {f"tensor({name})": np.dtype(name) for name in ("float16", "uint8", "int32")} | {
    "tensor(float)": np.dtype("f4")
}


def _has_fault(name):
    return os.environ.get("DOUBLE_TENSORRT_FAULT") == name


class ILogger:
    Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING"], start=0)

    def __init__(self):
        pass


def _fail(logger, message, result=None):
    logger.log(ILogger.Severity.ERROR, message)
    return result


def _start(logger):
    if _has_fault("cannot start"):
        _fail(logger, "Error Code 6: API Usage Error (CUDA initialization failure with error: 35)")
        raise TypeError("pybind11::init(): factory function returned nullptr")


class INetworkDefinition:
    _graph = None


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model, path=None):
        self._network._graph = model
        return True


class IOptimizationProfile:
    _shapes = ()

    def set_shape(self, input, min, opt, max):
        assert all(low <= usual <= high for low, usual, high in zip(min, opt, max, strict=True))
        self._shapes = (*self._shapes, (input, (min, max)))


class ITimingCache:
    _builds = b""

    def serialize(self):
        return self._builds


class IBuilderConfig:
    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace_bytes = pool_size

    def clear_flag(self, flag):
        assert isinstance(flag, BuilderFlag)

    def add_optimization_profile(self, profile):
        self._profile = dict(profile._shapes)
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._builds = serialized_timing_cache
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True


class Builder:
    def __init__(self, logger):
        _start(logger)
        self._logger = logger

    def create_network(self, flags=0):
        assert flags == (2 if __version__.startswith("10.") else 0), "version 10 would choose the types itself"
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        if _has_fault("builder crashes"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if _has_fault("builder runs out of memory"):
            return _fail(self._logger, "Error Code 2: OutOfMemory (no further information)")
        if _has_fault("builder refuses int8") and b"QuantizeLinear" in network._graph:
            return _fail(self._logger, "Error Code 10: Could not find any implementation for node")
        config._timings._builds += b"."
        settings = {"version": __version__, "profile": config._profile, "workspace_bytes": config._workspace_bytes}
        return _MAGIC + json.dumps(settings).encode() + b"\n" + network._graph


class Runtime:
    def __init__(self, logger):
        _start(logger)
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        device.installed.require_context()
        head, _, graph = serialized_engine.partition(b"\n")
        if not head.startswith(_MAGIC) or (settings := json.loads(head[len(_MAGIC) :]))["version"] != __version__:
            return _fail(self._logger, "Error Code 1: Serialization (Version tag does not match)")
        return ICudaEngine(graph, settings["profile"], self._logger)


class ICudaEngine:
    def __init__(self, graph, profile, logger):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = {value.name: _DTYPES[value.type] for value in self._session.get_inputs()}
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._profile, self._logger, self._is_chain = profile, logger, b"synthesis/" in graph

    @property
    def num_io_tensors(self):
        return len(self._inputs) + len(self._outputs)

    def get_tensor_name(self, index):
        return [*self._inputs, *self._outputs][index]

    def create_execution_context(self):
        device.installed.require_context()
        if not device.installed.free_bytes:
            return _fail(self._logger, "Error Code 1: Cuda Runtime (out of memory)")
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._output_shapes = None
        self._has_run = False
        self._last_stream = None

    def set_input_shape(self, name, shape):
        assert isinstance(shape, tuple)
        self._require_idle()
        smallest, largest = self._engine._profile[name]
        if not all(low <= side <= high for low, side, high in zip(smallest, shape, largest, strict=True)):
            return _fail(self._engine._logger, f"Error Code 3: {name} satisfies no optimization profile", False)
        self._shapes[name], self._output_shapes, self._has_run = shape, None, False
        return True

    def set_tensor_address(self, name, memory):
        assert memory in device.installed.memory
        self._require_idle()
        self._addresses[name] = memory
        return True

    def get_tensor_shape(self, name):
        engine = self._engine
        if self._output_shapes is None:
            ones = {each: np.ones(self._shapes[each], dtype) for each, dtype in engine._inputs.items()}
            self._output_shapes = [output.shape for output in engine._session.run(None, ones)]
        return list(self._output_shapes[engine._outputs.index(name)])

    def execute_async_v3(self, stream_handle):
        gpu, engine, shapes, addresses = device.installed, self._engine, dict(self._shapes), dict(self._addresses)
        gpu.require_context()
        stream = self._last_stream = gpu.streams[stream_handle]
        assert self._has_run or stream.captured is None, "the first run with new shapes cannot be captured"
        if stream.captured is not None and _has_fault("capture fails"):
            return _fail(engine._logger, "Error Code 1: operation not permitted when stream is capturing", False)
        self._has_run = True

        def work():
            inputs = {
                name: gpu.view(addresses[name], math.prod(shapes[name]) * dtype.itemsize)
                .view(dtype)
                .reshape(shapes[name])
                for name, dtype in engine._inputs.items()
            }
            for name, output in zip(engine._outputs, engine._session.run(None, inputs), strict=True):
                if _has_fault("wrong results"):
                    output = np.ascontiguousarray(output[:, ::-1])
                gpu.view(addresses[name], output.nbytes)[:] = output.reshape(-1).view(np.uint8)

        work.duration_ms = device.KERNEL_MS * (99 if engine._is_chain and _has_fault("fusing is slow") else 1)
        stream.put(work)
        return True

    def _require_idle(self):
        assert not (self._last_stream and self._last_stream.queued), "a context was changed under queued work"
