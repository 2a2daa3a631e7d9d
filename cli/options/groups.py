"""Options that several commands take together, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any

from ...engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ...engines.parts.link import LINK
from ...engines.parts.part import Part
from .shared import BackendOption, BundleOption, JsonOption, PrecisionOption


@dataclass(frozen=True)
class Running:
    """Of every command that runs networks and reports on it."""

    bundle: BundleOption = None
    backend: BackendOption = DEFAULT_BACKEND
    precision: PrecisionOption = "auto"
    json: JsonOption = False

    @property
    def keywords(self) -> dict[str, Any]:
        return {"bundle": self.bundle, "backend": self.backend, "precision": self.precision}

    def open(self, part: Part = LINK) -> Backend:
        return open_backend(part=part, **self.keywords)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of any parameter that is a dataclass."""
    given = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in given.items() if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        made = {name: groups[name](**{field: values.pop(field) for field in own}) for name, own in members.items()}
        command(**values, **made)

    return taking(run, [each for name in given for each in members.get(name, {name: given[name]}).values()])


def taking(command: Callable[..., None], options: list[inspect.Parameter]) -> Callable[..., None]:
    """Typer reads a command's options from its signature."""
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in options])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in options}
    return command
