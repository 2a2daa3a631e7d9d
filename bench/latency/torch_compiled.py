"""PyTorch at its fastest: each stage compiled for one frame size, with its weights frozen and packed."""

from ...engines.runner import Runner
from ...engines.stages import Stage
from ...export.exporter import TorchRunner
from ...export.torch_backend import TorchBackend


class CompiledBackend(TorchBackend):
    name = "torch-compile"

    def runner(self, stage: Stage) -> Runner:
        """Unchecked, since the reference tensors' size would need a compilation of its own. Quality is measured."""
        runner = self.load(stage)
        if isinstance(runner, TorchRunner):
            runner.module.compile(dynamic=False, options={"freezing": True})
        return runner
