"""Checking an exported graph against PyTorch, through Polygraphy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

from ..common.errors import SemlinkError
from ..engines.runner import Tensors
from ..engines.stages import Stage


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
