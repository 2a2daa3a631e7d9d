"""One part of a bundle, from its networks to its checked files."""

from collections.abc import Callable
from pathlib import Path

from torch import nn

from ..engines.bundle.bundle import CHECKPOINT, REFERENCE_TENSORS, array_bytes, data_file, graph_file
from ..engines.bundle.shared_weights import SharedWeights
from ..engines.lint import check_graph
from .exporter import PartSource
from .graphs import is_large, onnx_from_module, save_large_onnx
from .parity import check_parity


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
