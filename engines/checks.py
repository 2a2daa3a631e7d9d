"""Checking a loaded stage against the reference outputs that its bundle carries."""

from dataclasses import dataclass

import numpy as np

from ..common.errors import SemlinkError
from .runner import Runner, Tensors

_LEAST_PEAK, _KEPT_SHARE = 0.05, 0.1


@dataclass(frozen=True)
class Check:
    name: str
    precision: str
    error: float | None
    """None for an output of the wrong shape, or one that is not finite."""
    limit: float
    measure: str = ""
    """For a stage's output: whether the error is the `largest` difference, or the `RMS` of all."""
    unit: str = ""
    typical: float = 1.0
    """What an error with no unit is a share of. For an output, that is its own root mean square."""

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.limit

    def text(self, amount: float) -> str:
        """An error or a limit, with its unit. A whole part's check says in its name whether that is dB."""
        unit = self.unit or ("dB" if "dB" in self.name.split() else "")
        return f"{amount:.3g} {unit}" if unit else f"{100 * amount / (self.typical or 1):.3g} %"


def deviations(runner: Runner, reference: Tensors, *, exact: bool) -> list[Check]:
    """`exact` is for a graph that is FP32 throughout."""
    stage, found = runner.stage, []
    share = stage.fp16_tolerance if runner.precision == "fp16" else stage.int8_tolerance
    exact = exact and not stage.sorts_rows
    for name, output in runner(reference).items():
        expected = reference[name].astype(np.float64)
        if stage.sorts_rows:
            output, expected = np.sort(output, 1), np.sort(expected, 1)
        typical = float(np.sqrt(np.square(expected).mean()))
        limit = stage.fp32_tolerance + (0 if exact else share * typical)
        error = None
        if output.shape == expected.shape and np.isfinite(output).all():
            difference = np.abs(output - expected)
            error = float(difference.max() if exact else np.sqrt(np.square(difference).mean()))
            peak = float(expected.max())
            if name == stage.sparse_output and peak >= _LEAST_PEAK and output.max() < _KEPT_SHARE * peak:
                error, limit = peak - float(output.max()), (1 - _KEPT_SHARE) * peak
        unit = "levels" if output.dtype == np.uint8 else "px" if name.endswith("_px") else ""
        measure = "largest" if exact else "RMS"
        found.append(Check(f"{stage.name}: {name}", runner.precision, error, limit, measure, unit, typical))
    return found


def check_against_reference(runner: Runner, reference: Tensors, *, exact: bool) -> None:
    for output, found in zip(runner.stage.output_names, deviations(runner, reference, exact=exact), strict=True):
        if not found.passed:
            fault = "of another shape, or not finite" if found.error is None else f"off by {found.error:.3g}"
            raise SemlinkError(
                f"The {runner.precision} stage {runner.stage.name} gives a wrong {output!r}: {fault}, where "
                f"{found.limit:.3g} is allowed. Calibrate or build the bundle again, or use another --precision."
            )
    runner.busy_s = 0.0
