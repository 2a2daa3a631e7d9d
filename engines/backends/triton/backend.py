"""The backend that runs stages on a Triton server. All of a stream's state stays here, so any replica will do."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ....common.errors import SemlinkError, needs_extra
from ...backend import Backend
from ...bundle.bundle import Bundle
from ...chains import Chain
from ...runner import Runner, Tensors
from ...stages import GraphKind, Precision, Stage

if TYPE_CHECKING:
    from .client import TritonClient

_KINDS: Mapping[Precision, tuple[GraphKind, ...]] = {
    "int8": ("int8-tensorrt", "int8"),
    "fp16": ("fp16",),
    "fp32": ("fp32",),
}


def model_name(bundle: Bundle, stage: Stage, kind: GraphKind) -> str:
    """It holds the graph's hash, so a stale model is never found."""
    kind = bundle.stored_kind(stage.name, kind)
    return f"{stage.name}-{kind}-{bundle.graph_hash(stage.name, kind)[:8]}"


def ensemble_name(chain: Chain, models: Iterable[str]) -> str:
    return f"{chain.side}-{hashlib.sha256(' '.join([*models, *chain.output_names]).encode()).hexdigest()[:8]}"


class TritonBackend(Backend):
    name = "triton"
    graphs: Mapping[Precision, GraphKind] = {"int8": "int8", "fp16": "fp16", "fp32": "fp32"}

    def __init__(self, bundle: Bundle, precision: str = "auto", url: str | None = None) -> None:
        if url is None:
            raise SemlinkError("It needs a server's address. Give --backend triton://HOST:PORT.")
        super().__init__(bundle, precision)
        with needs_extra("triton", "The triton backend"):
            from .client import TritonClient
        self.name, self._client = url, TritonClient(url)
        self._ready = self._client.ready_models()
        # With `auto`, a repository of plans has chosen for each stage.
        wanted = [
            kind
            for known, kinds in _KINDS.items()
            if precision in (known, "auto") and (known == "fp32" or bundle.is_calibrated)
            for kind in kinds
        ]
        self._kinds = {name: kind for name, stage in bundle.stages().items() if (kind := self._served(stage, wanted))}
        if not self._kinds:
            raise self._lacks("no stage")
        in_use = {known for known, kinds in _KINDS.items() for kind in self._kinds.values() if kind in kinds}
        self.precision = in_use.pop() if len(in_use) == 1 else "mixed"

    @classmethod
    def at(cls, url: str, bundle: Bundle, precision: str) -> Backend:
        return cls(bundle, precision, url)

    def obstacle(self, bundle: Bundle) -> str | None:
        return "Triton serves only what `semlink export` and `semlink build --target triton` have put in its repository"

    def kind(self, stage: Stage) -> GraphKind:
        if stage.name not in self._kinds:
            raise self._lacks(f"no {stage.name}")
        return self._kinds[stage.name]

    def load(self, stage: Stage) -> Runner:
        precision = self.bundle.precision(stage.name, self.kind(stage))
        return _RemoteRunner(stage, precision, self._model(stage), self._client)

    def chain(self, name: str, stages: Mapping[str, Runner] | None = None) -> Runner:
        """One request, where the server has the ensemble of these very models."""
        in_turn, chain = super().chain(name, stages), self.bundle.chains()[name]
        ensemble = ensemble_name(chain, map(self._model, chain.stages))
        return _RemoteRunner(chain, in_turn.precision, ensemble, self._client) if ensemble in self._ready else in_turn

    def _served(self, stage: Stage, wanted: list[GraphKind]) -> GraphKind | None:
        stored = dict.fromkeys(self.bundle.stored_kind(stage.name, kind) for kind in wanted)
        return next((kind for kind in stored if model_name(self.bundle, stage, kind) in self._ready), None)

    def _model(self, stage: Stage) -> str:
        return model_name(self.bundle, stage, self.kind(stage))

    def _lacks(self, what: str) -> SemlinkError:
        precision = "" if self._asked_precision == "auto" else f" in {self._asked_precision}"
        return SemlinkError(
            f"Triton at {self._client.address} has {what} of {self.bundle.folder}{precision}. Give it the repository "
            "that `semlink build --target triton` writes for this bundle, side and precision."
        )


class _RemoteRunner(Runner):
    def __init__(self, stage: Stage, precision: Precision, model: str, client: "TritonClient") -> None:
        super().__init__(stage, precision)
        self._model, self._client = model, client

    def _run(self, inputs: Tensors) -> list[Any]:
        return self._client.infer(self._model, inputs, self.stage.outputs)
