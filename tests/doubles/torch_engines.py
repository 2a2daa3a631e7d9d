"""PyTorch in the place of TensorRT's engines, so that the TensorRT runner's own code can run where TensorRT cannot.

It works on real device memory and streams, or on those of the simulated GPU where that is installed.
"""

import math
from types import SimpleNamespace

import numpy as np
import torch
from semlink.engines.backends.tensorrt.backend import TensorRtBackend
from semlink.engines.bundle.bundle import open_parts
from semlink.engines.bundle.engine_store import write_sealed
from semlink.export.torch_backend import TorchBackend

from doubles import device

__version__ = "0.0.0"


class TorchEngines(TensorRtBackend):
    """For the shipped bundle. An engine's file names its part, its stage, and then the tensors that it has narrowed."""

    library = __name__

    def recipe(self, stage):
        return super().recipe(stage).model_copy(update={"largest_size": (208, 112), "batch": 2})

    def build(self, stage, recipe):
        built = self.engine(stage, recipe)
        write_sealed(built.path, " ".join([self.bundle.part.name, stage.name, *built.recipe.narrow]).encode())
        return built


class ILogger:
    pass


class Runtime:
    def __init__(self, logger):
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def deserialize_cuda_engine(self, plan):
        part, name, *narrow = plan.decode().split()
        return _Engine(open_parts(None, part)[part], name, narrow)


class _Engine:
    """It is its own execution context too."""

    def __init__(self, bundle, name, narrow):
        stage = bundle.stages()[name]
        self._stage, self._device = stage, "cpu" if device.installed else "cuda"
        self._module = TorchBackend(bundle).module(stage).to(self._device)
        specs = stage.inputs + stage.outputs
        self._dtypes = {spec.name: np.dtype("float16" if spec.name in narrow else spec.dtype) for spec in specs}
        self._shapes, self._addresses, self._views = {}, {}, {}
        self.num_io_tensors = len(specs)

    def get_tensor_name(self, index):
        return list(self._dtypes)[index]

    def create_execution_context(self):
        return self

    def set_input_shape(self, name, shape):
        self._shapes = {each: self._shapes[each] for each in self._stage.input_names if each in self._shapes}
        self._shapes[name], self._views = shape, {}
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name], self._views = address, {}
        return True

    def get_tensor_shape(self, name):
        if name not in self._shapes:
            ones = {each: torch.ones(shape, device=self._device) for each, shape in self._shapes.items()}
            self._shapes |= {each: tuple(tensor.shape) for each, tensor in self._computed(ones).items()}
        return self._shapes[name]

    def execute_async_v3(self, stream_handle):
        views = self._views = self._views or {name: self._view(name) for name in self._dtypes}

        def work():
            for name, tensor in self._computed(views).items():
                views[name].copy_(tensor)

        if device.installed:
            device.installed.streams[stream_handle].put(work)
        else:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream_handle)):
                work()
        return True

    def _computed(self, tensors):
        with torch.no_grad():
            made = self._module(*(tensors[spec.name].to(getattr(torch, spec.dtype)) for spec in self._stage.inputs))
        return dict(zip(self._stage.output_names, made if isinstance(made, tuple) else [made], strict=True))

    def _view(self, name):
        shape, dtype, address = self._shapes[name], self._dtypes[name], self._addresses[name]
        if device.installed:
            memory = device.installed.view(address, math.prod(shape) * dtype.itemsize)
            return torch.from_numpy(memory.view(dtype).reshape(shape))
        described = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=described), device="cuda")
