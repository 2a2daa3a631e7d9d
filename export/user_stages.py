"""Putting the user's own network in the place of one of ours, once it has met that stage's contract."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch import nn

from ..common.errors import SemlinkError, blaming
from ..engines.backends.cpu.backend import OnnxRunner
from ..engines.lint import NEWEST_OPSET, opset_of
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage, TensorSpec
from .exporter import Exporter, PartSource, TorchRunner
from .graphs import OPSET, folded, is_large, onnx_from_module, with_declared_outputs

_ADVICE = "`semlink stages` shows its contract."


def with_user_stages(
    source: PartSource, exporter: Exporter, networks: Mapping[str, nn.Module | onnx.ModelProto]
) -> PartSource:
    """The part with those of `networks` that are its stages. Each changes the ids that depend on its stage."""
    stages, ours = source.layout.stages, source.runners()
    if not (names := [name for name in stages if name in networks]):
        return source
    samples, graphs, runners = source.samples(dict(ours)), {}, {}
    for name in names:
        if name not in ours:
            raise SemlinkError(f"The {name} was given twice. Leave out one of the two options.")
        stage, network = stages[name], networks[name]
        if isinstance(network, nn.Module):
            runners[name] = _CheckedRunner(TorchRunner(stage, network.float().cpu().eval()), ours[name], samples)
            if is_large(network):
                raise SemlinkError(f"Your {name} has over 1.9 GB of weights, which is the limit.")
            with blaming(f"PyTorch could not export your {name}"):
                graph = onnx.load_from_string(onnx_from_module(stage, network, samples[source.traced_sample]))
        else:
            with blaming(f"Your {name} could not be read"):
                renamed = _with_declared_inputs(stage, network)
                runners[name] = _CheckedRunner(
                    OnnxRunner(stage, "fp32", renamed.SerializeToString()), ours[name], samples
                )
                graph = with_declared_outputs(folded(_in_a_safe_opset(renamed)), stage)
        graphs[name] = _with_named_layers(graph)
    ids = {}
    for field, depends_on in exporter.ids.items():
        if changed := [name.encode() + graphs[name] for name in names if depends_on(name)]:
            ids[field] = hashlib.sha256(b"".join([getattr(source.manifest, field).encode(), *changed])).hexdigest()[:8]
    return replace(
        source,
        manifest=source.manifest.model_copy(update={**ids, "user_stages": names}),
        networks={**source.networks, **graphs},
        samples=lambda others: source.samples({name: {**others, **runners}[name] for name in stages if name in ours}),
    )


def ready_for_calibration(graph: bytes) -> bytes:
    """An imported graph in our opset, with each layer's weights as one initialiser."""
    return _with_named_layers(folded(_in_a_safe_opset(onnx.load_from_string(graph))))


def _with_named_layers(model: onnx.ModelProto) -> bytes:
    """Reports and the quality gate tell layers apart by name."""
    for index, node in enumerate(model.graph.node):
        node.name = f"{index}{node.name.replace('#', '') or '/' + node.op_type}"
    return bytes(model.SerializeToString())


class _CheckedRunner(Runner):
    """Refuses any output that has another type or shape than our own network gives, or is not finite."""

    def __init__(self, theirs: Runner, ours: Runner, samples: Sequence[Tensors]) -> None:
        super().__init__(ours.stage, "fp32")
        self._theirs, self._ours = theirs, ours
        for sample in samples:
            self(sample)

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        name, shapes = self.stage.name, ", ".join(f"{key} {list(tensor.shape)}" for key, tensor in inputs.items())
        with blaming(f"Your {name} failed on {shapes}, for which it must give {', '.join(self.stage.output_names)}"):
            # Copies, since a module may work in place.
            outputs = self._theirs({key: tensor.copy() for key, tensor in inputs.items()})
        for key, expected in self._ours(inputs).items():
            if (found := outputs[key]).dtype != expected.dtype or found.shape != expected.shape:
                raise SemlinkError(
                    f"From {shapes}, your {name} gives {key} as {found.dtype} {list(found.shape)}, and not "
                    f"{expected.dtype} {list(expected.shape)}. {_ADVICE}"
                )
            if not np.isfinite(found).all():
                raise SemlinkError(f"From {shapes}, your {name} gives {key} that is not finite. {_ADVICE}")
        return list(outputs.values())


def _with_declared_inputs(stage: Stage, model: onnx.ModelProto) -> onnx.ModelProto:
    """Give its inputs and outputs the stage's names. They are matched by name if all are there, and else in order."""
    if any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer):
        raise SemlinkError(f"Your {stage.name} has FP16 weights. Export it in FP32; `semlink calibrate` adds FP16.")
    inner = onnx.compose.add_prefix_graph(model.graph, "user/", rename_nodes=False)
    stored = {tensor.name for tensor in inner.initializer}
    inputs = _matched(stage, "input", stage.inputs, [value for value in inner.input if value.name not in stored])
    outputs = _matched(stage, "output", stage.outputs, list(inner.output))
    names = {value.name: spec.name for spec, value in (*inputs, *outputs)}
    for node in inner.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(name, name) for name in tensors]
    declared = (
        [helper.make_tensor_value_info(spec.name, value.type.tensor_type.elem_type, spec.shape) for spec, value in edge]
        for edge in (inputs, outputs)
    )
    graph = helper.make_graph(inner.node, stage.name, next(declared), next(declared), inner.initializer)
    ir_version = min(max(model.ir_version, 8), 10)
    return helper.make_model(graph, ir_version=ir_version, opset_imports=model.opset_import, functions=model.functions)


def _matched(
    stage: Stage, edge: str, specs: Sequence[TensorSpec], values: list[onnx.ValueInfoProto]
) -> list[tuple[TensorSpec, onnx.ValueInfoProto]]:
    by_name = {value.name.removeprefix("user/"): value for value in values}
    wanted = [spec.name for spec in specs]
    if len(values) != len(specs):
        raise SemlinkError(f"Your {stage.name} has the {edge}s {list(by_name)}, and needs {wanted}. {_ADVICE}")
    pairs = list(zip(specs, map(by_name.__getitem__, wanted) if by_name.keys() == set(wanted) else values, strict=True))
    for spec, value in pairs:
        tensor = value.type.tensor_type
        dtype, shape = (
            helper.tensor_dtype_to_np_dtype(tensor.elem_type),
            [a.dim_value or "any" for a in tensor.shape.dim],
        )
        # An exporter may declare too little or too much of an output's shape, so that is judged by running it.
        fits = len(shape) == len(spec.shape) and all(a in ("any", b) for a, b in zip(shape, spec.shape, strict=True))
        if dtype != spec.dtype or (edge == "input" and not fits):
            raise SemlinkError(
                f"Your {stage.name} has {dtype} {shape} for its {edge} {spec.name}, and needs {spec.dtype} "
                f"{list(spec.shape)}, with each named axis dynamic. {_ADVICE}"
            )
    return pairs


def _in_a_safe_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    safe = min(max(opset := opset_of(model), OPSET), NEWEST_OPSET)
    return model if safe == opset else onnx.version_converter.convert_version(model, safe)
