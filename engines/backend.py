"""Backends, and the registry in which they are found by name."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec

from ..common.errors import SemlinkError, needs_extra
from .bundle.bundle import REFERENCE_TENSORS, Bundle
from .bundle.engine_store import EngineStore
from .chains import Chain, Runners, StagesInTurn, stages_in
from .checks import check_against_reference
from .parts.link import LINK
from .parts.part import Part
from .runner import Runner, Tensors
from .stages import GraphKind, Precision, Side, Stage

DEFAULT_BACKEND = "auto"
CPU_BACKEND = "onnxruntime"
_log = logging.getLogger(__name__)


class Backend(ABC):
    """Loads a bundle's stages. Register a subclass under the entry point group `semlink.backends` to add one."""

    name: str
    graphs: Mapping[Precision, GraphKind] = {"fp32": "fp32"}
    """The precisions that it can run, fastest first, each with the graphs that it reads for it."""
    opened_as: str | None = None
    """The name or address by which it was asked for, which may be `auto`. None for one that was made directly."""

    def __init__(self, bundle: Bundle, precision: str = "auto") -> None:
        present = [known for known in self.graphs if known == "fp32" or bundle.is_calibrated]
        chosen = [known for known in present if precision in (known, "auto")]
        if not chosen and precision in self.graphs:
            raise SemlinkError(f"{bundle.folder} has no {precision} graphs. Run `semlink calibrate` on it first.")
        if not chosen:
            advice = f"Use --precision {' or '.join(self.graphs)}, or a backend that `semlink doctor` lists for it."
            raise SemlinkError(f"The {self.name} backend does not run {precision!r}. {advice}")
        self.bundle, self._asked_precision = bundle, precision
        # Calibration may have left every stage wider, and the report must not claim otherwise.
        in_use = next(
            known
            for known in present[present.index(chosen[0]) :]
            if known == present[-1]
            or any(bundle.stored_kind(name, self.graphs[known]) == self.graphs[known] for name in bundle.stages())
        )
        self.precision: str = in_use
        """As it is reported: a precision, or "mixed" where each stage has its own."""
        self._kind = self.graphs[in_use]

    @classmethod
    def at(cls, url: str, bundle: Bundle, precision: str) -> "Backend":
        """Open one that was named as NAME://ADDRESS."""
        raise SemlinkError(f"The {cls.name} backend runs on this machine, and takes no address; got {url}.")

    def sibling(self, part: Part, *, or_shipped: bool = False) -> "Backend":
        """Open another part of its bundle, as `Bundle.sibling` finds it, in the way that this one was opened."""
        return self if part is self.bundle.part else self.for_bundle(self.bundle.sibling(part, or_shipped=or_shipped))

    def for_bundle(self, bundle: Bundle) -> "Backend":
        """Open any bundle with the same kind of backend, address and precision."""
        precision = self._asked_precision
        if not bundle.is_calibrated and precision not in ("auto", "fp32"):
            _log.warning("%s is not calibrated, so it runs in fp32 and not in %s.", bundle.folder, precision)
            precision = "fp32"
        name = (
            self.name
            if self.opened_as == "auto" and bundle.part.follows_link and self.name != CPU_BACKEND
            else self.opened_as
        )
        return backend_for(bundle, name, precision) if name else type(self)(bundle, precision)

    @abstractmethod
    def load(self, stage: Stage) -> Runner:
        """Load one stage, unchecked."""

    def obstacle(self, bundle: Bundle) -> str | None:
        """Why it cannot run a user's FP32 graphs that were never exported, if it cannot."""
        return None

    def kind(self, stage: Stage) -> GraphKind:
        """The graph that this stage runs from."""
        return self.bundle.stored_kind(stage.name, self._kind)

    def runner(self, stage: Stage) -> Runner:
        """Load one stage, and refuse it unless it gives the bundle's reference outputs."""
        return self._checked(self.load(stage))

    def runners(self, side: Side) -> Runners:
        """Load one side's stages and chains. They are the caller's, who closes them."""
        stages = self._load_together(self.bundle.stages(side).values())
        return Runners(stages, {name: self.chain(name, stages) for name in self.bundle.chains(side)})

    def chain(self, name: str, stages: Mapping[str, Runner] | None = None) -> Runner:
        """Load a declared chain as one runner. Unless it is fused, it shares the runners of any loaded `stages`."""
        chain = self.bundle.chains()[name]
        if self.fuses(chain):
            return self.runner(chain)
        return StagesInTurn(chain, stages or self._load_together(chain.stages))

    def fuses(self, chain: Chain) -> bool:
        """Whether `load` takes this chain as it would one stage."""
        return False

    @cached_property
    def reference(self) -> Tensors:
        return self.bundle.arrays(REFERENCE_TENSORS)

    def _load_together(self, stages: Iterable[Stage]) -> dict[str, Runner]:
        return {stage.name: self.runner(stage) for stage in stages}

    def _checked(self, runner: Runner) -> Runner:
        exact = all(self.kind(stage) == "fp32" for stage in stages_in(runner.stage))
        check_against_reference(runner, self.reference, exact=exact)
        return runner


@cache
def _registered() -> EntryPoints:
    """Finding them reads a file of every installed package."""
    return entry_points(group="semlink.backends")


def backend_names() -> list[str]:
    return sorted(_registered().names)


def open_backend(
    backend: str | Backend = DEFAULT_BACKEND,
    bundle: str | os.PathLike[str] | None = None,
    precision: str = "auto",
    part: Part = LINK,
) -> Backend:
    """Find a backend by name. One that is already open has its own bundle and precision, and serves or opens `part`."""
    if not isinstance(backend, Backend):
        return backend_for(Bundle.open(bundle, part), backend, precision)
    if bundle is not None or precision != "auto":
        raise SemlinkError("An open backend has its own bundle and precision. Leave those arguments out.")
    return backend.sibling(part)


def backend_for(bundle: Bundle, backend: str = DEFAULT_BACKEND, precision: str = "auto") -> Backend:
    """For a bundle that is already open."""
    asked = backend
    if backend == "auto":
        # Only where engines were built, since a build takes minutes and nobody expects it of a first run.
        backend = "tensorrt" if find_spec("tensorrt") and EngineStore(bundle, "tensorrt").plan() else CPU_BACKEND
    scheme, has_address, _ = backend.partition("://")
    name = scheme.lower() if has_address else backend
    if name not in backend_names():
        raise SemlinkError(f"There is no backend {backend!r}. Choose from {', '.join(backend_names())}.")
    with needs_extra("export", f"The {name} backend"):
        backend_type = _registered()[name].load()
    opened: Backend = backend_type.at(backend, bundle, precision) if has_address else backend_type(bundle, precision)
    opened.opened_as = asked
    return opened
