"""Opening the user's own network, and putting it in the place of ours once it has met that stage's contract."""

import copy
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch import nn

from ..common.errors import SemlinkError, blaming
from ..engines.backends.cpu.backend import OnnxRunner
from ..engines.lint import NEWEST_OPSET
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage, TensorSpec
from ..engines.surgery import declared, opset_of, rename, with_graph
from ..models.state_dicts import mismatch, read_state_dict
from .exporter import Exporter, PartSource, TorchRunner
from .graphs import OPSET, folded, is_large, onnx_from_module, with_declared_outputs

_ADVICE = "`semlink stages` shows its contract."
UserNetwork = str | os.PathLike[str] | nn.Module | onnx.ModelProto
"""A module or a graph, or else `FILE.onnx` or `FILE.py:NAME`."""


def open_networks(
    given: Mapping[str, UserNetwork], weights: Sequence[Path]
) -> tuple[dict[str, nn.Module | onnx.ModelProto], list[Path]]:
    """Return the networks by stage, and the `weights` that were not for them.

    A plain state dict goes to the module from a file that shares most names with it.
    """
    networks: dict[str, nn.Module | onnx.ModelProto] = {}
    unfilled: dict[str, nn.Module] = {}
    from_classes, others = [], []
    for stage, network in given.items():
        if isinstance(network, nn.Module | onnx.ModelProto):
            networks[stage] = copy.deepcopy(network)
        elif found := re.fullmatch(r"(.+\.py)(?::(\w*))?", os.fspath(network), re.IGNORECASE):
            module, is_class = _module(Path(found[1]).expanduser(), found[2])
            networks[stage] = unfilled[stage] = module
            from_classes += [stage] if is_class and any(True for _ in module.parameters()) else []
        else:
            networks[stage] = _graph(Path(network).expanduser())
    for path in weights:
        tensors = (read_state_dict(path) if unfilled else None) or {}
        shared = {stage: len(module.state_dict().keys() & tensors.keys()) for stage, module in unfilled.items()}
        takers = [stage for stage, count in shared.items() if count or (tensors and stage in from_classes)]
        if not takers:
            others.append(path)
            continue
        module = unfilled.pop(stage := max(takers, key=shared.__getitem__))
        if faults := mismatch(module.state_dict(), tensors):
            raise SemlinkError(f"{path} does not fit your {stage}. {faults}")
        module.load_state_dict(tensors)
    for stage in unfilled.keys() & from_classes:
        raise SemlinkError(
            f"Your {stage} would have random weights. Give its state dict with --weights, or name a function that "
            "returns it loaded."
        )
    return networks, others


def _module(path: Path, name: str | None) -> tuple[nn.Module, bool]:
    """Run the file, which may import others beside it. Return the module, and whether `name` is a class."""
    if not name:
        raise SemlinkError(f"Say which class, function or module in {path} is the network: {path}:NAME.")
    spec = importlib.util.spec_from_file_location(f"semlink_user_{path.stem}", path) if path.is_file() else None
    if not (spec and spec.loader):
        raise SemlinkError(f"There is no file {path}.")
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with blaming(f"{path}:{name} could not be made"):
            spec.loader.exec_module(code)
            found = getattr(code, name)
            module = found if isinstance(found, nn.Module) else found()
    finally:
        sys.path.remove(folder)
    if not isinstance(module, nn.Module):
        raise SemlinkError(f"{path}:{name} gives a {type(module).__name__}, and no torch.nn.Module.")
    return module, isinstance(found, type)


def _graph(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise SemlinkError(f"There is no file {path}.")
    with blaming(f"{path} is not an ONNX file. For PyTorch, give FILE.py:NAME and --weights. The cause"):
        # PyTorch's newer exporter puts the weights beside the graph. ONNX refuses any outside that folder.
        model = onnx.load(path, "protobuf")
        onnx.checker.check_model(model)
    return model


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
                theirs = OnnxRunner(stage, "fp32", renamed.SerializeToString())
                runners[name] = _CheckedRunner(theirs, ours[name], samples)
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
    graph, stored = model.graph, {tensor.name for tensor in model.graph.initializer}
    names = _matched(stage, "input", stage.inputs, [value for value in graph.input if value.name not in stored])
    names |= _matched(stage, "output", stage.outputs, list(graph.output))
    rename(graph, lambda name: names.get(name, f"user/{name}"))
    model.ir_version = min(max(model.ir_version, 8), 10)
    edges = declared(stage.inputs), declared(stage.outputs)
    return with_graph(model, helper.make_graph(graph.node, stage.name, *edges, graph.initializer))


def _matched(stage: Stage, edge: str, specs: Sequence[TensorSpec], values: list[onnx.ValueInfoProto]) -> dict[str, str]:
    """From each of the user's names to the stage's."""
    by_name = {value.name: value for value in values}
    wanted = [spec.name for spec in specs]
    if len(values) != len(specs):
        raise SemlinkError(f"Your {stage.name} has the {edge}s {list(by_name)}, and needs {wanted}. {_ADVICE}")
    pairs = list(zip(specs, map(by_name.__getitem__, wanted) if by_name.keys() == set(wanted) else values, strict=True))
    for spec, value in pairs:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [axis.dim_value or "any" for axis in tensor.shape.dim]
        # An exporter may declare too little or too much of an output's shape, so that is judged by running it.
        fits = len(shape) == len(spec.shape) and all(a in ("any", b) for a, b in zip(shape, spec.shape, strict=True))
        if dtype != spec.dtype or (edge == "input" and not fits):
            raise SemlinkError(
                f"Your {stage.name} has {dtype} {shape} for its {edge} {spec.name}, and needs {spec.dtype} "
                f"{list(spec.shape)}, with each named axis dynamic. {_ADVICE}"
            )
    return {value.name: spec.name for spec, value in pairs}


def _in_a_safe_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    safe = min(max(opset := opset_of(model), OPSET), NEWEST_OPSET)
    return model if safe == opset else onnx.version_converter.convert_version(model, safe)
