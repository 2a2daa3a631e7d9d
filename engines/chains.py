"""Chains: stages that always run in turn, declared so that a backend can batch, send or fuse them as one piece."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from .runner import Runner, Tensors
from .stages import Precision, Stage


@dataclass(frozen=True)
class Chain(Stage):
    """Seen from outside it is one stage, whose inputs are the tensors that none of its own stages makes."""

    stages: tuple[Stage, ...] = ()

    @classmethod
    def of(cls, name: str, *stages: Stage, also_gives: Collection[str] = ()) -> "Chain":
        """Its outputs are those of its last stage, and the tensors between stages that `also_gives` names."""
        made = [spec for stage in stages for spec in stage.outputs]
        inputs = dict.fromkeys(spec for stage in stages for spec in stage.inputs if spec not in made)
        outputs = (*stages[-1].outputs, *(spec for spec in made if spec.name in also_gives))
        tolerances = (
            sum(stage.fp32_tolerance for stage in stages),
            max(stage.int8_tolerance for stage in stages),
            max(stage.fp16_tolerance for stage in stages),
        )
        return cls(name, stages[-1].side, tuple(inputs), outputs, *tolerances, stages=stages)


def stages_in(stage: Stage) -> tuple[Stage, ...]:
    """Those of a chain, or else itself."""
    return stage.stages if isinstance(stage, Chain) else (stage,)


def narrowest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=get_args(Precision).index)


class StagesInTurn(Runner):
    """Runs a chain on its stages' own runners. The tensors between them stay where they were computed."""

    def __init__(self, chain: Chain, runners: Mapping[str, Runner]) -> None:
        self._runners = [runners[stage.name] for stage in chain.stages]
        super().__init__(chain, self._runners[-1].precision)

    def resident(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Its time counts with its stages, and not here again."""
        return dict(zip(self.stage.output_names, self._run(self._checked_inputs(tensors)), strict=True))

    def _run(self, inputs: Tensors) -> list[Any]:
        tensors = dict(inputs)
        for runner in self._runners:
            tensors |= runner.resident(tensors)
        return [tensors[name] for name in self.stage.output_names]


class Runners(dict[str, Runner]):
    """Loaded stages by name, with the `chains` that are made of them."""

    def __init__(self, stages: Mapping[str, Runner], chains: Mapping[str, Runner]) -> None:
        super().__init__(stages)
        self.chains = dict(chains)

    def __or__(self, others: Mapping[str, Runner]) -> "Runners":  # type: ignore[override]
        """Add or replace stages. A chain with a replaced stage runs in turn, so that the replacement takes part."""
        stages, chains = {**self, **others}, dict(self.chains)
        for name, runner in self.chains.items():
            if isinstance(chain := runner.stage, Chain) and any(stage.name in others for stage in chain.stages):
                chains[name] = StagesInTurn(chain, stages)
        return Runners(stages, chains | (others.chains if isinstance(others, Runners) else {}))

    __ior__ = __or__  # type: ignore[assignment]

    @property
    def busy_s(self) -> float:
        """The time spent inside all of these networks."""
        return sum(runner.busy_s for runner in (*self.values(), *self.chains.values()))

    def close(self) -> None:
        for runner in (*self.values(), *self.chains.values()):
            runner.close()
