"""Checking a loaded stage against the reference outputs that its bundle carries."""

from dataclasses import dataclass

import numpy as np

from ..common.errors import SemlinkError
from .runner import Runner, Tensors

_LEAST_PEAK, _KEPT_SHARE = 0.05, 0.1


@dataclass(frozen=True)
class Deviation:
    output: str
    error: float | None
    """The largest difference in FP32, and otherwise the root mean square. None for a wrong shape or a NaN."""
    limit: float
    typical: float
    """The root mean square of the reference output itself."""

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.limit


def deviations(runner: Runner, reference: Tensors, *, exact: bool) -> list[Deviation]:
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
        found.append(Deviation(name, error, limit, typical))
    return found


def check_against_reference(runner: Runner, reference: Tensors, *, exact: bool) -> None:
    for found in deviations(runner, reference, exact=exact):
        if not found.passed:
            fault = "of another shape, or not finite" if found.error is None else f"off by {found.error:.3g}"
            raise SemlinkError(
                f"The {runner.precision} stage {runner.stage.name} gives a wrong {found.output!r}: {fault}, where "
                f"{found.limit:.3g} is allowed. Calibrate or build the bundle again, or use another --precision."
            )
    runner.busy_s = 0.0
