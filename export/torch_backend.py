"""The PyTorch backend: eager FP32 on the CPU, the reference for every other."""

from collections.abc import Mapping
from functools import cached_property

from torch import nn

from ..engines.backend import Backend
from ..engines.backends.cpu.backend import runner_on_cpu
from ..engines.bundle.bundle import CHECKPOINT
from ..engines.runner import Runner
from ..engines.stages import Stage
from ..models.checkpoint import read_checkpoints
from .exporter import TorchRunner
from .parts.table import EXPORTERS


class TorchBackend(Backend):
    name = "torch"

    def load(self, stage: Stage) -> Runner:
        """A stage that the user brought as a graph has no module, and runs on ONNX Runtime."""
        module = self.module(stage)
        return runner_on_cpu(self.bundle, stage, "fp32") if module is None else TorchRunner(stage, module)

    def module(self, stage: Stage) -> nn.Module | None:
        return None if stage.name in self.bundle.manifest.user_stages else self._modules.get(stage.name)

    @cached_property
    def _modules(self) -> Mapping[str, nn.Module]:
        checkpoint = read_checkpoints([self.bundle.checked_path(CHECKPOINT)], self.bundle.manifest.preset)
        return EXPORTERS[self.bundle.part.name].modules(checkpoint, self.bundle.manifest)
