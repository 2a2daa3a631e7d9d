"""One run of the benchmark, section by section."""

import hashlib
import os
import platform
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property, partial
from pathlib import Path

from ...common.cores import core_count
from ...common.errors import SemlinkError, chosen
from ...common.progress import progress
from ...engines.backend import backend_for
from ...engines.bundle.bundle import open_parts
from ...engines.doctor import hardware, package_versions
from ...runtime.codec.choice import sent_ratios
from ...runtime.codec.protocol import HURRIED
from ...runtime.receiver import Receiver
from ...runtime.stream.budget import DEFAULT_RATIO
from ...runtime.values.frames import check_fps
from ..clips import Clip, through_link
from ..peers import at_size
from .coders import Coder, LinkCoder, VideoCoder, chosen_peers, measure_link
from .plan import SCALING_SIZES, SECTIONS, Plan, Schedule, clip_size, resized
from .report import Report, Workload
from .stages import measure_stages, peak_gmacs_per_s
from .startup import measure_startup
from .trace import TracedRun
from .udp import over_udp

_FLAT_OUT_IN_FLIGHT = 3
"""One at each end, and one between them."""
_HOLDS_FRAMES_BACK = "x265"
_INT8_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")
_CPU_INFO = Path("/proc/cpuinfo")
_GOVERNOR = Path("/sys/devices/system/cpu/cpufreq/policy0/scaling_governor")


class Benchmark:
    """Whatever is wrong with the request is refused as it is made. With no `sections`, all that the parts allow."""

    def __init__(
        self, ours: LinkCoder, part: str | None, clip: Clip, sections: Collection[str], peers: Sequence[str], plan: Plan
    ) -> None:
        if len({pair.left.shape for pair in clip.pairs}) > 1:
            raise SemlinkError("Timing needs frames of one size, and this source has several. Give --size.")
        check_fps(clip.fps)
        sections = chosen("section", (name.strip() for text in sections for name in text.split(",")), SECTIONS)
        parts = open_parts(ours.bundle, part)
        self._backends = {name: backend_for(bundle, ours.backend, ours.precision) for name, bundle in parts.items()}
        first, link = next(iter(self._backends.values())), parts.get("link")
        has_link = link is not None and len(link.manifest.sides) == 2
        if not has_link and set(sections) - {"stages"}:
            raise SemlinkError("Only the section `stages` can run without both sides of a stereo link.")
        self._sections, rate = sections or (SECTIONS if has_link else ("stages",)), ours.rate
        if not (rate.ratio or rate.bitrate):
            rate = replace(rate, ratio=sent_ratios(link, [DEFAULT_RATIO])[0] if link else DEFAULT_RATIO)
        self._ours = replace(ours, backend=first.name, rate=rate, mono=clip.views == 1)
        if ours.detector and has_link:
            self._ours.transmitter(clip.fps).close()
        self._given, self._plan, self.traces = clip, plan, list[TracedRun]()
        self._settings, digest = dict[str, float](), hashlib.sha256()
        for image in clip.stacked():
            digest.update(image.tobytes())
        about = {"frames": len(clip.pairs), "size": clip_size(clip), "views": clip.views, "fps": round(clip.fps, 3)}
        ratio = round(rate.as_ratio(clip.raw_bytes_per_s), 2)
        self.report = Report(
            backend=first.name,
            precision=first.precision,
            weights_id=first.bundle.manifest.weights_id,
            workload=Workload.model_validate(about | {"ratio": ratio, "pictures": digest.hexdigest()[:16]}),
            environment=_environment() | ({"detector": ours.detector} if ours.detector else {}),
        )
        has_peers = {"link", "udp"} & set(self._sections)
        self._peers, self.report.absent_peers = chosen_peers(self._ours, peers if has_peers else ())

    def run(self, on_measured: Callable[[], None]) -> None:
        """A measurement that fails is noted in the report, and the rest go on."""
        for name, measure in self._measurements():
            progress(name)
            try:
                measure()
            except SemlinkError as error:
                self.report.failures[name] = str(error)
            on_measured()

    def _measurements(self) -> Iterator[tuple[str, Callable[[], None]]]:
        sections, fps = self._sections, self._given.fps
        if "stages" in sections:
            yield "stages", self._stages
        if "link" in sections:
            yield "link", self._link
        live = [each for each in self._peers if isinstance(each, VideoCoder) and each.name != _HOLDS_FRAMES_BACK]
        paced: list[tuple[Coder, float | None]] = [(self._ours, fps), *((each, fps) for each in live)]
        for coder, pace in (*paced, (self._ours, None)) if "udp" in sections else ():
            yield f"{coder.name} over UDP, {'paced' if pace else 'flat out'}", partial(self._udp, coder, pace)
        if "startup" in sections:
            yield "startup", lambda: self.report.startup_ms.update(measure_startup(self._ours, self._given, self._plan))
        for size in SCALING_SIZES if "scaling" in sections else ():
            yield f"scaling to {size[0]}x{size[1]}", partial(self._scaling, size)

    @cached_property
    def _sent(self) -> tuple[Clip, int]:
        """The clip, with semlink's key areas if it has no labels, and the bytes that semlink sends for it."""
        clip = self._given
        with self._ours.transmitter(clip.fps) as transmitter, Receiver(backend=self._ours.open()) as receiver:
            frames, size_bytes = through_link(transmitter, receiver, clip, allowed=HURRIED)
        return replace(clip, vehicles=clip.vehicles or [frame.boxes[0] for frame in frames]), size_bytes

    def _at_equal_bytes(self, coder: Coder) -> Coder:
        if not isinstance(coder, VideoCoder):
            return coder
        if coder.name not in self._settings:
            progress(f"Finding {coder.name}'s setting")
            clip, size_bytes = self._sent
            self._settings[coder.name] = at_size(coder.codec.peer, clip.stacked(), clip.fps, size_bytes).setting
        return replace(coder, coarseness=self._settings[coder.name])

    def _stages(self) -> None:
        peaks = self.report.peak_gmacs_per_s

        def peak_of(precision: str) -> float | None:
            if precision not in peaks and (peak := peak_gmacs_per_s(next(iter(self._backends.values())), precision)):
                peaks[precision] = peak
            return peaks.get(precision)

        self.report.stages = measure_stages(self._backends, self.report.workload.size, peak_of, self._plan)

    def _link(self) -> None:
        coders = [self._ours, *map(self._at_equal_bytes, self._peers)]
        self.report.link = measure_link(coders, self._sent[0], self._plan)

    def _udp(self, coder: Coder, fps: float | None) -> None:
        schedule = Schedule(fps, _FLAT_OUT_IN_FLIGHT, self._plan.warm_up, self._plan.seconds)
        row, trace = over_udp(self._at_equal_bytes(coder), self._sent[0], schedule, self._plan.rounds)
        self.report.udp.append(row)
        self.traces.append(trace)

    def _scaling(self, size: tuple[int, int]) -> None:
        in_turn = Schedule(None, 1, self._plan.warm_up, self._plan.seconds / 2)
        self.report.scaling.append(over_udp(self._ours, resized(self._sent[0], size), in_turn, self._plan.rounds)[0])


def _environment() -> dict[str, str]:
    lines = _CPU_INFO.read_text().partition("\n\n")[0].splitlines() if _CPU_INFO.is_file() else []
    cpu = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    features = (cpu.get("flags") or cpu.get("Features", "")).split()
    model = ", ".join(f"{name} {cpu[name]}" for name in ("cpu family", "model", "CPU part") if name in cpu)
    found = {
        "cpu": f"{cpu.get('model name', platform.machine())} ({model})" if model else platform.processor(),
        "cpu features": " ".join(name for name in _INT8_FEATURES if name in features),
        "cores": str(core_count()),
        "governor": _GOVERNOR.read_text().strip() if _GOVERNOR.is_file() else "",
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 1e9:.0f} GB",
        **{finding.subject: finding.detail for finding in hardware() if finding.state == "ok"},
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        **package_versions(),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", ""),
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "load": f"{os.getloadavg()[0]:.2f}",
    }
    return {name: value for name, value in found.items() if value}
