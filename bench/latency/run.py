"""One run of the benchmark, section by section."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...engines.backend import Backend, backend_for
from ...engines.bundle.bundle import open_parts
from ...runtime.detection.detector import detected
from ...runtime.stream.budget import DEFAULT_RATIO
from ...runtime.values.frames import check_fps
from ..clips import Clip
from ..rate import Rate
from .camera import Schedule
from .coders import SUBJECT, Coder, LinkCoder, VideoCoder, chosen_peers
from .environment import describe_environment
from .plan import SCALING_SIZES, SECTIONS, Plan, clip_size, resized
from .results.report import Report, Workload
from .results.trace import TracedRun
from .sections.in_memory import at_equal_bytes, check_one_size, in_turns, player_for
from .sections.over_udp import over_udp
from .sections.peak import peak_gmacs_per_s
from .sections.stages import measure_stages
from .sections.startup import measure_startup

_FLAT_OUT_IN_FLIGHT = 3
"""One at each end, and one between them."""
_HOLDS_FRAMES_BACK = "x265"


@dataclass(frozen=True)
class Subject:
    """What the user asked to be timed."""

    bundle: Path | None = None
    backend: str = "auto"
    precision: str = "auto"
    part: str | None = None
    rate: Rate = field(default_factory=Rate)


def chosen_sections(only: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for text in only for name in text.split(",")]
    for name in names:
        if name not in SECTIONS:
            raise SemlinkError(f"There is no section {name!r}. Choose from {', '.join(SECTIONS)}.")
    return names


def run_benchmark(
    subject: Subject, clip: Clip, sections: Collection[str], peers: Sequence[str], plan: Plan
) -> tuple[Report, list[TracedRun]]:
    """With no `sections`, all that the bundle's parts allow."""
    check_one_size(clip, " Give --size.")
    check_fps(clip.fps)
    parts = open_parts(subject.bundle, subject.part)
    backends: dict[str, Backend] = {
        part: backend_for(bundle, subject.backend, subject.precision) for part, bundle in parts.items()
    }
    first, link = next(iter(backends.values())), backends.get("link")
    has_link = link is not None and len(link.bundle.manifest.sides) == 2
    if not has_link and set(sections) - {"stages"}:
        raise SemlinkError("Only the section `stages` can run without both sides of a stereo link.")
    sections = sections or (SECTIONS if has_link else ("stages",))
    rate = subject.rate
    if not (rate.ratio or rate.bitrate):
        rate = replace(rate, ratio=(link and link.bundle.preset.fixed_ratio) or DEFAULT_RATIO)
    report = Report(
        backend=first.name,
        precision=first.precision,
        weights_id=first.bundle.manifest.weights_id,
        workload=_workload(clip, round(rate.as_ratio(clip.raw_bytes_per_s), 2)),
        environment=describe_environment(),
    )
    ours, others = LinkCoder(SUBJECT, first.name, subject.bundle, subject.precision, rate), list[Coder]()
    if {"link", "udp"} & set(sections):
        others, report.absent_peers = chosen_peers(ours, peers, plan.progress)
    if "stages" in sections:
        _stages(report, backends, plan)
    if link and has_link and not clip.vehicles:
        clip = replace(clip, vehicles=[left for left, _ in detected(link, clip.pairs)])
    others = _matched(ours, others, clip, plan)
    if "link" in sections:
        report.link = in_turns([player_for(coder, clip) for coder in (ours, *others)], plan)
    traces = _udp(report, ours, others, clip, plan) if "udp" in sections else []
    if "startup" in sections:
        report.startup_ms = measure_startup(ours, clip, plan)
    for size in SCALING_SIZES if "scaling" in sections else ():
        plan.progress(f"{size[0]}x{size[1]}")
        in_turn = Schedule(None, 1, plan.warm_up, plan.seconds / 2)
        report.scaling.append(over_udp(ours, resized(clip, size), in_turn, plan.rounds)[0])
    return report, traces


def _workload(clip: Clip, ratio: float) -> Workload:
    digest = hashlib.sha256()
    for image in clip.stacked():
        digest.update(image.data)
    pictures = digest.hexdigest()[:16]
    return Workload(
        frames=len(clip.pairs), size=clip_size(clip), ratio=ratio, fps=round(clip.fps, 3), pictures=pictures
    )


def _stages(report: Report, backends: dict[str, Backend], plan: Plan) -> None:
    peaks: dict[str, float | None] = {}

    def peak_of(precision: str) -> float | None:
        if precision not in peaks:
            plan.progress(f"The convolution peak in {precision}")
            peaks[precision] = peak_gmacs_per_s(next(iter(backends.values())), precision)
        return peaks[precision]

    report.stages = measure_stages(backends, report.workload.size, peak_of, plan)
    report.peak_gmacs_per_s = {precision: peak for precision, peak in peaks.items() if peak}


def _matched(ours: LinkCoder, others: Sequence[Coder], clip: Clip, plan: Plan) -> list[Coder]:
    """With each video codec set to the bytes that semlink sends."""
    matched, pair_bytes = [], None
    for coder in others:
        if isinstance(coder, VideoCoder):
            plan.progress(f"Finding {coder.name}'s setting")
            pair_bytes = pair_bytes or player_for(ours, clip).pair_bytes()
            coder = at_equal_bytes(coder, clip, pair_bytes)
        matched.append(coder)
    return matched


def _udp(report: Report, ours: LinkCoder, others: Sequence[Coder], clip: Clip, plan: Plan) -> list[TracedRun]:
    paced, flat_out = (Schedule(fps, _FLAT_OUT_IN_FLIGHT, plan.warm_up, plan.seconds) for fps in (clip.fps, None))
    live = [coder for coder in others if isinstance(coder, VideoCoder) and coder.name != _HOLDS_FRAMES_BACK]
    runs: list[tuple[Coder, Schedule]] = [(ours, paced), (ours, flat_out), *((coder, paced) for coder in live)]
    traces = []
    for coder, schedule in runs:
        plan.progress(f"{coder.name} over UDP, {'paced' if schedule.fps else 'flat out'}")
        row, trace = over_udp(coder, clip, schedule, plan.rounds)
        report.udp.append(row)
        traces.append(trace)
    return traces
