"""One PyTorch stage to an ONNX graph, which Polygraphy checks against PyTorch."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx_ir.passes import common
from onnxscript import ir, optimizer
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER
from torch import nn

from ..common.errors import SemlinkError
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


def check_parity(stage: Stage, graph: bytes | Path, samples: Sequence[Tensors]) -> float:
    """Each sample holds the stage's inputs and PyTorch's outputs. Return the largest difference from those.

    A graph with external data is given by its path.
    """
    inputs = [{name: sample[name] for name in stage.input_names} for sample in samples]
    expected = [IterationResult({name: sample[name] for name in stage.output_names}) for sample in samples]
    # Polygraphy works out relative errors too, which divides zero by zero.
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(invalid="ignore", divide="ignore"):
        session = SessionFromOnnx(str(graph) if isinstance(graph, Path) else graph, providers=["cpu"])
        results = Comparator.run([OnnxrtRunner(session, "onnx")], data_loader=inputs)
        results.append(("torch", expected))
        compare = SimpleCompareFunc(atol=stage.fp32_tolerance, rtol=0, check_error_stat="elemwise")
        agrees = bool(Comparator.compare_accuracy(results, compare_func=compare)) and Comparator.validate(results, True)
    difference = max(
        float(np.abs(result[name].astype(np.float64) - sample[name]).max())
        for result, sample in zip(results["onnx"], samples, strict=True)
        for name in stage.output_names
    )
    if not agrees:
        raise SemlinkError(
            f"The exported stage {stage.name} differs from PyTorch by {difference:.3g}, where {stage.fp32_tolerance:g} "
            "is allowed. Nothing was written. Try another version of torch."
        )
    return difference


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Work out whatever depends on weights alone, so that each layer's weights are one initialiser."""
    graph = ir.from_proto(model)
    _fold(graph)
    return _proto(graph)


def _traced(stage: Stage, module: nn.Module, sample: Tensors, *, with_weights: bool) -> onnx.ModelProto:
    """Without weights, those are further inputs, under their own names."""
    axes = {
        spec.name: {axis: length for axis, length in enumerate(spec.shape) if isinstance(length, str)}
        for spec in stage.inputs + stage.outputs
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
