"""The PyTorch backend: eager FP32 on the CPU, the reference for every other."""

from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from ..common.errors import needs_extra
from ..engines.backend import Backend
from ..engines.backends.cpu.backend import OnnxRunner
from ..engines.bundle.bundle import CHECKPOINT
from ..engines.bundle.objects_bundle import ObjectsManifest
from ..engines.bundle.radio_bundle import RadioManifest
from ..engines.bundle.sound_bundle import SoundManifest
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from ..models.checkpoint import read_checkpoints
from ..models.loading import object_modules, radio_modules, sound_networks, stage_modules


class TorchRunner(Runner):
    def __init__(self, stage: Stage, module: nn.Module) -> None:
        super().__init__(stage, "fp32")
        self._module = module

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        with torch.inference_mode():
            outputs = self._module(*map(torch.from_numpy, inputs.values()))
        return [output.contiguous().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


class TorchBackend(Backend):
    name = "torch"

    def load(self, stage: Stage) -> Runner:
        if stage.name == "detector" and self.bundle.preset.yolo:
            # A user's detector exists only as a graph.
            return OnnxRunner(stage, "fp32", self.bundle.graph(stage.name, "fp32"))
        return TorchRunner(stage, self._modules[stage.name])

    @cached_property
    def _modules(self) -> dict[str, nn.Module]:
        manifest = self.bundle.manifest
        checkpoint = read_checkpoints([self.bundle.checked_path(CHECKPOINT)], manifest.preset)
        if isinstance(manifest, ObjectsManifest):
            return object_modules(checkpoint.tensors)
        if isinstance(manifest, RadioManifest):
            return radio_modules(checkpoint.tensors, manifest.preset)
        if not isinstance(manifest, SoundManifest):
            return stage_modules(checkpoint.tensors, self.bundle.preset.paper_factors)
        options = manifest.model_dump(include={"agent_attention", "embedded_classifier"})
        with needs_extra("large", f"The {manifest.preset} preset's sound"):
            return sound_networks(checkpoint, manifest.preset, **options).stages()
