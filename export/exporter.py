"""What a part declares for export: where its networks come from, and what they are checked on."""

import hashlib
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from ..engines.parts.part import Layout, Manifest, Part
from ..engines.parts.table import PARTS
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from ..models.checkpoint import Checkpoint, read_checkpoints

Networks = Mapping[str, nn.Module | bytes]
"""By stage. Bytes are a graph that the user brought."""


class TorchRunner(Runner):
    def __init__(self, stage: Stage, module: nn.Module) -> None:
        super().__init__(stage, "fp32")
        self.module = module

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        with torch.inference_mode():
            outputs = self.module(*map(torch.from_numpy, inputs.values()))
        return [output.contiguous().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


@dataclass(frozen=True)
class PartSource:
    manifest: Manifest
    checkpoint: Checkpoint
    networks: Networks
    samples: Callable[[dict[str, Runner]], Sequence[Tensors]]
    """Every stage's inputs and outputs, from PyTorch's runners. The first sample is kept as the reference.

    The next has another batch and size, so that a graph which froze either fails.
    """
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The part's tables."""
    traced_sample: int = 0

    @property
    def layout(self) -> Layout:
        return PARTS[self.manifest.part].layout(self.manifest)

    def runners(self) -> dict[str, Runner]:
        networks = ((stage, self.networks[name]) for name, stage in self.layout.stages.items())
        return {stage.name: TorchRunner(stage, each) for stage, each in networks if isinstance(each, nn.Module)}


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    out: Path = Path()
    weights: Sequence[Path] = ()
    preset: str = "edge"
    part: str | Sequence[str] | None = None
    ratio: int | None = None
    untrained: bool = False
    detector: str | Path | None = None
    agent_attention: bool = False
    embedded_classifier: bool = False
    text_model: str | None = None
    standalone: bool = False
    given: dict[str, Checkpoint] = field(default_factory=dict)
    """Each part's share of `weights`."""
    sources: dict[str, PartSource] = field(default_factory=dict)
    """The parts that have been made ready so far."""


@dataclass(frozen=True)
class Exporter:
    prefixes: Collection[str]
    """Those of its tensors in a checkpoint. The outer part gets all that no other claims."""
    source: Callable[[Checkpoint, Request], PartSource | None]
    """From its share of the user's weights, which may be empty. None leaves the part out."""
    modules: Callable[[Checkpoint, Any], Mapping[str, nn.Module]]
    """Its stages, from a bundle's checkpoint and manifest, for the PyTorch backend."""
    presets: Collection[str] = ("edge", "paper")
    options: Collection[str] = ()
    """The fields of a request that only this part reads."""
    ids: Mapping[str, Callable[[str], bool]] = field(default_factory=lambda: {"weights_id": lambda stage: True})
    """The manifest's ids, each with whether it depends on a stage, and so changes when the user replaces that."""


def shipped_checkpoint(part: Part) -> Checkpoint:
    return read_checkpoints([SHIPPED_BUNDLE / part.folder / CHECKPOINT])


@torch.no_grad()
def folded_halves(network: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Its tensors, such that its graphs can share them: each gain moved into its convolution, and that in float16."""
    layers = (each for each in network.modules() if isinstance(each, nn.BatchNorm2d) or not any(each.children()))
    for layer, normalisation in itertools.pairwise(layers):
        if isinstance(layer, nn.Conv2d) and isinstance(normalisation, nn.BatchNorm2d):
            mean, variance = normalisation.running_mean, normalisation.running_var
            assert mean is not None
            assert variance is not None
            gains = normalisation.weight / (variance + normalisation.eps).sqrt()
            layer.weight.mul_(gains[:, None, None, None])
            if layer.bias is not None:
                layer.bias.mul_(gains)
            mean.mul_(gains)
            normalisation.weight.fill_(1)
            variance.fill_(1 - normalisation.eps)
    tensors = network.state_dict(prefix=f"{prefix}.")
    return {name: tensor.half() if tensor.ndim == 4 else tensor for name, tensor in tensors.items()}


def weights_id(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:8]
