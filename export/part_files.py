"""One part of a bundle, from its networks to files that Polygraphy has checked against PyTorch."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER
from torch import nn

from ..common.errors import SemlinkError
from ..engines.bundle.bundle import CHECKPOINT, REFERENCE_TENSORS, array_bytes, data_file, graph_file
from ..engines.bundle.shared_weights import SharedWeights
from ..engines.lint import check_graph
from ..engines.runner import Tensors
from ..engines.stages import Stage
from .exporter import PartSource
from .graphs import is_large, onnx_from_module, save_large_onnx


def exported_files(
    source: PartSource, scratch: Path, progress: Callable[[str], None]
) -> tuple[dict[str, bytes | Path], dict[str, float]]:
    """Return the part's files, the large ones in `scratch`, and how far each stage is from its source."""
    (scratch / "fp32").mkdir(parents=True)
    samples, differences = source.samples(source.runners()), {}
    source.checkpoint.save(scratch / CHECKPOINT)
    shares_weights = source.layout.shares_weights and not source.manifest.standalone
    shared = SharedWeights(CHECKPOINT, (scratch / CHECKPOINT).read_bytes()) if shares_weights else None
    files: dict[str, bytes | Path] = {CHECKPOINT: scratch / CHECKPOINT, REFERENCE_TENSORS: array_bytes(samples[0])}
    files |= source.files
    for name, stage in source.layout.stages.items():
        progress(name)
        network, sample = source.networks[name], samples[source.traced_sample]
        path = files[graph_file(name, "fp32")] = scratch / graph_file(name, "fp32")
        if isinstance(network, nn.Module) and is_large(network):
            data_path = files[data_file(name, "fp32")] = scratch / data_file(name, "fp32")
            save_large_onnx(stage, network, sample, path, data_path)
        else:
            path.write_bytes(network if isinstance(network, bytes) else onnx_from_module(stage, network, sample))
        check_graph(name, path.read_bytes())
        differences[name] = check_parity(stage, path, samples)
        if shared:
            path.write_bytes(shared.stripped(path.read_bytes()))
    return files, differences


def check_parity(stage: Stage, graph: bytes | Path, samples: Sequence[Tensors]) -> float:
    """Each sample holds the stage's inputs and PyTorch's outputs. Return the largest difference from those.

    A graph with external data is given by its path.
    """
    inputs = [{name: sample[name] for name in stage.input_names} for sample in samples]
    expected = [IterationResult({name: sample[name] for name in stage.output_names}) for sample in samples]
    # Polygraphy works out relative errors too, which divides zero by zero.
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(invalid="ignore", divide="ignore"):
        runner = OnnxrtRunner(
            SessionFromOnnx(str(graph) if isinstance(graph, Path) else graph, providers=["cpu"]), "onnx"
        )
        results = Comparator.run([runner], data_loader=inputs)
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
