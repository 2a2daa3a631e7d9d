"""What a run of the benchmark found. It is written as JSON, which `compare` reads back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...common.errors import SemlinkError

REPORT_VERSION = 1
_TAIL_PERCENTILES = (90, 95, 99)
_MAX_REPORT_BYTES = 2**24
_Amount = Annotated[float, Field(ge=0)]


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Times(_Record):
    """Milliseconds."""

    count: int
    min: _Amount
    mean: _Amount
    p50: _Amount
    p90: _Amount | None = None
    p95: _Amount | None = None
    p99: _Amount | None = None
    """Each needs a sample beyond it, and so at least 10, 20 and 100 in all."""
    max: _Amount
    rounds: list[_Amount]
    """Each round's median. Their spread is the measurement's noise."""

    @classmethod
    def of(cls, rounds_s: Sequence[Sequence[float]]) -> "Times":
        rounds_ms = [1e3 * np.array(times_s) for times_s in rounds_s if len(times_s)]
        all_ms = np.concatenate(rounds_ms)
        figures = {"min": all_ms.min(), "mean": all_ms.mean(), "max": all_ms.max()}
        ranks = [50, *(rank for rank in _TAIL_PERCENTILES if len(all_ms) * (100 - rank) >= 100)]
        figures |= {f"p{rank}": np.percentile(all_ms, rank) for rank in ranks}
        return cls(
            count=len(all_ms),
            rounds=[round(float(np.median(times_ms)), 4) for times_ms in rounds_ms],
            **{name: round(float(value), 4) for name, value in figures.items()},
        )


class Quality(_Record):
    ratio: float
    """Raw bytes over bytes sent."""
    psnr_db: float
    key_psnr_db: float | None
    """On the left view's labelled vehicles, or without labels on the key areas that semlink chose."""
    untrained: bool = False


class StageRow(_Record):
    part: str
    stage: str
    side: str
    precision: str
    gmacs: float | None
    """None for a graph whose layers' sizes cannot be worked out."""
    share_of_peak: float | None
    reference_error: float
    """Its distance from PyTorch's outputs, as a share of what its declaration allows."""
    untrained: bool
    call_ms: Times
    """From host arrays to host arrays."""
    gpu_ms: dict[str, Times] = {}
    """`upload`, `enqueue`, `compute` and `download`."""


class LinkRow(_Record):
    coder: str
    quality: Quality
    transmitter_ms: Times
    receiver_ms: Times
    is_per_frame: bool = True
    """False for an encoder that holds frames back. Each of its times is then a whole play's mean."""
    networks_ms: dict[str, Times] = {}
    """By side."""
    stages_ms: dict[str, Times] = {}
    """Each stage's time in a frame, on the clip's own pictures."""


class Reading(_Record):
    min: float
    mean: float
    max: float


class UdpRow(_Record):
    coder: str
    size: tuple[int, int]
    fps: float | None
    """The camera's rate, or None for flat out."""
    quality: Quality
    captured: int
    skipped: int
    """Pairs that a newer one replaced while the transmitter was busy, or that its budget had no room for."""
    lost: int
    """Pairs that were sent, and never came out."""
    pairs_per_s: float
    transmitter_ms: Times
    receiver_ms: Times
    latency_ms: Times
    """From the scheduled capture time to the rebuilt pair in the receiver's memory."""
    cpu_ms: dict[str, float] = {}
    """By side: the processor time of all its threads, for each pair that was coded."""
    steps_ms: dict[str, float] = {}
    """Where the time from capture to output went, in order. They add up to its mean."""
    peak_memory_mb: dict[str, float]
    """By side, without the frames that the benchmark itself holds."""
    sensors: dict[str, Reading] = {}


class Workload(_Record):
    """Two runs compare only if all of this is the same."""

    frames: int
    size: tuple[int, int]
    ratio: float
    fps: float
    views: int = 2
    pictures: str
    """A hash of them."""


class Report(_Record):
    format: Literal["semlink-bench"] = "semlink-bench"
    version: int = REPORT_VERSION
    backend: str
    precision: str
    weights_id: str
    workload: Workload
    environment: dict[str, str]
    absent_peers: dict[str, str] = {}
    """Each with the reason."""
    failures: dict[str, str] = {}
    """The measurements that are missing, each with the reason."""
    peak_gmacs_per_s: dict[str, float] = {}
    stages: list[StageRow] = []
    link: list[LinkRow] = []
    udp: list[UdpRow] = []
    startup_ms: dict[str, Times] = {}
    scaling: list[UdpRow] = []


def read_report(path: Path) -> Report:
    """`path` is a run's folder, or its JSON."""
    file = path / "bench.json" if path.is_dir() else path
    with file.open("rb") as opened:
        data = opened.read(_MAX_REPORT_BYTES)
    try:
        # From bytes, so that a byte order mark and PowerShell's UTF-16 are understood.
        fields = json.loads(data)
        if fields["format"] == "semlink-bench" and (version := fields["version"]) > REPORT_VERSION:
            raise SemlinkError(f"{file} has format {version}, newer than this release. Upgrade semlink.")
        return Report.model_validate(fields)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        advice = "Give a run's bench.json."
        raise SemlinkError(f"{file} is not a report of `semlink bench`, or it is damaged. {advice}") from error
