"""One PyTorch stage to an ONNX graph, checked against PyTorch."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from onnx_ir.passes import common
from onnxscript import ir, optimizer
from torch import nn

from ..engines.bundle import external_data as external
from ..engines.runner import Tensors
from ..engines.stages import Stage

# TensorRT 8.6 reads up to 17, and from 20 on TensorRT 10 silently samples GridSample nearest.
OPSET = 17


def onnx_from_module(stage: Stage, module: nn.Module, sample: Tensors) -> bytes:
    model = with_declared_outputs(folded(_traced(stage, module, sample, with_weights=True)), stage)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def is_large(module: nn.Module) -> bool:
    return sum(weight.nbytes for weight in module.state_dict().values()) > external.LARGEST_INLINE_BYTES


def save_large_onnx(stage: Stage, module: nn.Module, sample: Tensors, graph_path: Path, data_path: Path) -> None:
    """The weights go from the module's own memory to the data file, and never through protobuf."""
    traced = ir.from_proto(_traced(stage, module, sample, with_weights=False))
    weights = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    while len(traced.graph.inputs) > len(stage.inputs):
        value = traced.graph.inputs.pop()
        value.const_value = ir.Tensor(weights[str(value.name)].detach().numpy(), name=value.name)
        traced.graph.register_initializer(value)
    _fold(traced)
    arrays = {}
    for name, value in traced.graph.initializers.items():
        if (tensor := value.const_value) is not None and tensor.size >= external.SMALLEST_EXTERNAL_VALUES:
            arrays[name] = tensor.numpy()
            shape = ir.Shape(arrays[name].shape)
            value.const_value = ir.ExternalTensor(data_path.name, 0, 0, tensor.dtype, shape=shape, name=name)
    model = with_declared_outputs(_proto(traced), stage)
    external.write_data(model, lambda tensor: arrays.pop(tensor.name), data_path)
    graph_path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(graph_path)


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Work out whatever depends on weights alone, so that each layer's weights are one initialiser."""
    graph = ir.from_proto(model)
    _fold(graph)
    return _proto(graph)


def _traced(stage: Stage, module: nn.Module, sample: Tensors, *, with_weights: bool) -> onnx.ModelProto:
    """Without weights, those are further inputs, under their own names."""
    tensors = stage.inputs + stage.outputs
    axes: Mapping[str, Mapping[int, str]] = {
        tensor.name: {axis: size for axis, size in enumerate(tensor.shape) if isinstance(size, str)}
        for tensor in tensors
    }
    buffer = io.BytesIO()
    # The tracing exporter writes opset 17 directly, and names each node after its layer, which reports rely on.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(torch.from_numpy(sample[name]) for name in stage.input_names),
            buffer,  # type: ignore[arg-type]
            input_names=stage.input_names,
            output_names=stage.output_names,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
            export_params=with_weights,
            do_constant_folding=with_weights,
            # Otherwise it merges weights that happen to be equal.
            keep_initializers_as_inputs=not with_weights,
        )
    return onnx.load_from_string(buffer.getvalue())


def _fold(graph: ir.Model) -> None:
    optimizer.fold_constants(graph, input_size_limit=2**30, output_size_limit=2**30, should_fold=lambda _: True)
    ir.passes.Sequential(
        common.IdentityEliminationPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.RemoveUnusedNodesPass(),
        common.ClearMetadataAndDocStringPass(),
    )(graph)


def _proto(graph: ir.Model) -> onnx.ModelProto:
    model = ir.to_proto(graph)
    del model.graph.value_info[:]
    return model


def with_declared_outputs(model: onnx.ModelProto, stage: Stage) -> onnx.ModelProto:
    for output, declared in zip(model.graph.output, stage.outputs, strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, declared.shape))
    return model
