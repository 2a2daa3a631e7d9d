"""PyTorch at its fastest: each stage compiled for one frame size, with its weights frozen and packed."""

from ...engines.runner import Runner
from ...engines.stages import Stage
from ...export.torch_backend import TorchBackend, TorchRunner
from .backends import COMPILED


class CompiledBackend(TorchBackend):
    name = COMPILED

    def runner(self, stage: Stage) -> Runner:
        """Unchecked, since the reference tensors' size would need a compilation of its own. Quality is measured."""
        runner = self.load(stage)
        if isinstance(runner, TorchRunner):
            self._modules[stage.name].compile(dynamic=False, options={"freezing": True})
        return runner
