"""What the training of each network is given, and what it hands to the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from ..engines.parts.part import Part
from ..export.exporter import shipped_checkpoint
from ..models.checkpoint import Checkpoint
from .loop import Phase

_Module = TypeVar("_Module", bound=nn.Module)


@dataclass(frozen=True)
class Request:
    network: str
    folders: Sequence[Path]
    steps: int
    seed: int
    preset: str
    start: Checkpoint
    device: torch.device
    recipe: dict[str, Any] = field(default_factory=dict)
    """A job adds whatever else shapes its result."""
    ratio: int | None = None
    quantisation_aware: bool = False
    teacher: str | None = None
    mixer: str | None = None
    text_model: str | None = None
    vae: str | None = None

    def shipped(self, part: Part) -> Checkpoint:
        """Its terms pass to whatever is trained with it."""
        self.recipe["non_commercial"] = True
        return shipped_checkpoint(part)

    def placed(self, network: _Module) -> _Module:
        """On the device, and laid out as small convolutions run fastest."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network


@dataclass(frozen=True)
class Job:
    name: str
    """That of its recipe."""
    model: nn.Module
    phases: list[Phase]
    result: Callable[[], Checkpoint] | None = None
    """By default, the model's tensors under that name."""
