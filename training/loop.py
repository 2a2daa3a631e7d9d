"""The seeded, resumable optimisation loop that every network shares."""

import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..common.errors import SemlinkError, check_choice
from ..common.files import staged
from ..common.output_rule import Claim
from ..models.checkpoint import Checkpoint
from .muon import Muon, suits_muon

_SAVE_INTERVAL_S = 60.0
_WARM_UP_SHARE = 0.03
_TIMED_S = 3.0

Progress = Callable[[str, int, int, float], None]
"""Takes the phase's name, the steps done in all, the steps planned in all, and the loss."""


@dataclass(frozen=True)
class Phase:
    name: str
    steps: int
    learning_rates: Sequence[tuple[nn.Module, float]]
    """The parts that learn, each with its peak rate. Everything else is frozen."""
    loss: Callable[[Any], Tensor]
    """Scores what `draw` gives. By default that is a generator, its only source of randomness, to draw a batch with."""
    weight_decay: float = 0.0
    finish: Callable[[], None] = lambda: None
    """Runs once, after the last step."""
    by_muon: Sequence[nn.Module] = ()
    """The parts whose weight matrices learn by Muon. All else learns by AdamW."""
    muon_dtype: torch.dtype = torch.float32
    draw: Callable[[np.random.Generator], Any] = lambda generator: generator
    workers: int = 0
    """Processes that run `draw` ahead, so that a GPU need not wait for it."""


@dataclass(frozen=True)
class Run:
    seed: int
    out: Claim
    """The checkpoint to write."""
    recipe: dict[str, Any]
    """Everything that shapes the result. A run resumes only from a state with the same recipe."""
    progress: Progress

    @property
    def resume_file(self) -> Path:
        return self.out.path.with_name(self.out.path.name + ".resume")

    def finish(self, checkpoint: Checkpoint) -> None:
        """Write the result, and only then give up the state from which the run could be resumed."""
        with self.out, staged(self.out.place) as scratch:
            checkpoint.save(scratch)
        self.resume_file.unlink(missing_ok=True)


def training_device(name: str) -> torch.device:
    check_choice("device", name, ("auto", "cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise SemlinkError("PyTorch finds no CUDA device. Install a CUDA build of torch, or use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def quickest_dtype(device: torch.device) -> torch.dtype:
    """For small networks: bfloat16 on a CPU that has it, where it halves their time."""
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001 - PyTorch has no public way to ask.
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16 else torch.float32


def computing_in(dtype: torch.dtype, device_type: str = "cpu") -> torch.autocast:
    return torch.autocast(device_type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def optimise(model: nn.Module, phases: Sequence[Phase], run: Run) -> None:
    """Run the phases in order. A run that was stopped and resumed ends with the same weights as an unbroken one."""
    done, optimiser_states = _resume(model, run)
    total = sum(phase.steps for phase in phases)
    saved_at_s = time.monotonic()
    phase_start = 0
    for phase in phases:
        phase_end = phase_start + phase.steps
        optimisers = _optimisers(model, phase)
        if phase_start < done < phase_end:
            for optimiser, optimiser_state in zip(optimisers, optimiser_states, strict=True):
                optimiser.load_state_dict(optimiser_state)
        for drawn in _draws(phase, run.seed, range(done, phase_end)):
            loss = _step(phase, optimisers, done - phase_start, drawn)
            done += 1
            if done == phase_end:
                phase.finish()
            if done == phase_end or time.monotonic() - saved_at_s >= _SAVE_INTERVAL_S:
                state = {"recipe": run.recipe, "done": done, "total": total, "model": model.state_dict()}
                with staged(run.resume_file) as scratch:
                    torch.save({**state, "optimisers": [each.state_dict() for each in optimisers]}, scratch)
                saved_at_s = time.monotonic()
            run.progress(phase.name, done, total, loss)
        phase_start = phase_end
    model.eval()


def _draws(phase: Phase, seed: int, steps: range) -> Iterable[Any]:
    return DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=lambda step: phase.draw(np.random.default_rng([seed, step])),  # type: ignore[arg-type]
        num_workers=phase.workers,
        multiprocessing_context="fork" if phase.workers else None,
        worker_init_fn=lambda _: cv2.setNumThreads(0),
        pin_memory=bool(phase.workers) and torch.cuda.is_available(),
        generator=torch.Generator(),  # Or it would advance PyTorch's own, once more in a resumed run.
    )


def _optimisers(model: nn.Module, phase: Phase) -> list[torch.optim.Optimizer]:
    """Each has one group for each of the phase's parts."""
    model.requires_grad_(False).eval()
    parts = [list(part.requires_grad_(True).train().parameters()) for part, _ in phase.learning_rates]
    matrices = {weight for part in phase.by_muon for weight in part.parameters() if suits_muon(weight)}
    for_adam = [{"params": [weight for weight in part if weight not in matrices]} for part in parts]
    for_muon = [{"params": [weight for weight in part if weight in matrices]} for part in parts]
    return [
        torch.optim.AdamW(for_adam, betas=(0.9, 0.99), weight_decay=phase.weight_decay, fused=True),
        Muon(for_muon, phase.weight_decay, phase.muon_dtype),
    ]


def _step(phase: Phase, optimisers: list[torch.optim.Optimizer], index: int, drawn: Any) -> float:
    warm_up = min(1.0, (index + 1) / (_WARM_UP_SHARE * phase.steps))
    for optimiser in optimisers:
        for group, (_, peak) in zip(optimiser.param_groups, phase.learning_rates, strict=True):
            group["lr"] = peak * warm_up * (1 - index / phase.steps)
        optimiser.zero_grad()
    loss = phase.loss(drawn)
    if not torch.isfinite(loss):
        raise SemlinkError(f"The loss became {loss.item()} in the phase {phase.name!r}. Try another --seed.")
    loss.backward()
    nn.utils.clip_grad_norm_([weight for part, _ in phase.learning_rates for weight in part.parameters()], 1.0)
    for optimiser in optimisers:
        optimiser.step()
    return loss.item()


def seconds_a_step(model: nn.Module, phase: Phase) -> float:
    """Found by taking some, so give it a copy of the model. The first steps are slow, and do not count."""
    optimisers, ends_s = _optimisers(model, phase), list[float]()
    for drawn in _draws(phase, 0, range(1000)):
        _step(phase, optimisers, 0, drawn)
        ends_s.append(time.monotonic())
        if len(ends_s) > 3 and ends_s[-1] - ends_s[1] >= _TIMED_S:
            break
    return float(np.median(np.diff(ends_s)))


def planned_steps(run: Run) -> int | None:
    """Of the stopped run that this one would resume."""
    return _saved(run).get("total")


def _resume(model: nn.Module, run: Run) -> tuple[int, list[dict[str, Any]]]:
    if not (state := _saved(run)):
        return 0, []
    model.load_state_dict(state["model"])
    return state["done"], state["optimisers"]


def _saved(run: Run) -> dict[str, Any]:
    if not run.resume_file.exists():
        return {}
    try:
        state = torch.load(run.resume_file, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise SemlinkError(f"{run.resume_file} is not a saved training run. Delete it to start afresh.") from error
    if state["recipe"] != run.recipe:
        raise SemlinkError(
            f"{run.resume_file} holds an unfinished run with other settings, {state['recipe']}. "
            "Repeat those settings to resume it, or delete the file to start afresh."
        )
    return dict(state)
