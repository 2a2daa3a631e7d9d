"""One part of a bundle, from its networks to its checked files."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from ..engines.build.lint import check_graph
from ..engines.bundle.bundle import CHECKPOINT, REFERENCE_TENSORS, Manifest, array_bytes, data_file, graph_file
from ..engines.bundle.shared_weights import SharedWeights
from ..engines.runner import Tensors
from ..engines.stages import Stage
from ..models.checkpoint import Checkpoint
from .graphs import is_large, onnx_from_module, save_large_onnx
from .parity import check_parity


@dataclass(frozen=True)
class PartSource:
    manifest: Manifest
    checkpoint: Checkpoint
    stages: Mapping[str, Stage]
    networks: Mapping[str, nn.Module | bytes]
    """By stage. Bytes are a graph that the user brought."""
    samples: Callable[[], Sequence[Tensors]]
    """The first is kept as the reference. The next has another batch and size, so a graph that froze either fails."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What the runtime needs beside the graphs."""
    traced_sample: int = 0
    shares_weights: bool = False
    """Whether the graphs' files refer to the checkpoint for their weights."""


def exported_files(
    source: PartSource, scratch: Path, progress: Callable[[str], None]
) -> tuple[dict[str, bytes | Path], dict[str, float]]:
    """Return the part's files, the large ones in `scratch`, and how far each stage is from its source."""
    (scratch / "fp32").mkdir(parents=True)
    samples, differences = source.samples(), {}
    source.checkpoint.save(scratch / CHECKPOINT)
    shared = SharedWeights((scratch / CHECKPOINT).read_bytes()) if source.shares_weights else None
    files: dict[str, bytes | Path] = {CHECKPOINT: scratch / CHECKPOINT, REFERENCE_TENSORS: array_bytes(samples[0])}
    files |= source.files
    for name, stage in source.stages.items():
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


def weights_id(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:8]
