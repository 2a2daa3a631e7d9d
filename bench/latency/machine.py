"""The machine and software of a run, and its power, clocks and temperatures as Linux publishes them on a Jetson."""

import math
import os
import platform
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from ...common.cores import core_count
from ...engines.doctor import hardware, package_versions
from .report import Reading
from .trace import Series

CHANGING = ("date", "load")
"""What differs between two runs on one machine."""
_INT8_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")
_CPU_INFO = Path("/proc/cpuinfo")
_GOVERNOR = Path("/sys/devices/system/cpu/cpufreq/policy0/scaling_governor")
SYSFS = Path("/sys")
_INTERVAL_S = 0.1


def describe_environment() -> dict[str, str]:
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


@dataclass(frozen=True)
class Sensor:
    """Its value is the product of its files' numbers and its scale."""

    files: tuple[Path, ...]
    scale: float

    def read(self) -> float | None:
        # A zone that is powered down answers EAGAIN, which Python reads as None.
        with suppress(OSError, ValueError):
            return self.scale * math.prod(int(file.read_bytes() or b"") for file in self.files)
        return None


def find_sensors(sysfs: Path = SYSFS) -> dict[str, Sensor]:
    """By name, which ends with the unit."""
    found = {}
    for current in sorted(sysfs.glob("class/hwmon/*/curr*_input")):
        channel = current.name.removeprefix("curr").removesuffix("_input")
        label = current.with_name(f"in{channel}_label")
        if _text(current.with_name("name")) == "ina3221" and (rail := _text(label)).startswith("V"):
            found[f"{rail} W"] = Sensor((current, current.with_name(f"in{channel}_input")), 1e-6)
    for clock in sorted(sysfs.glob("class/devfreq/*/cur_freq")):
        found[f"{clock.parent.name} MHz"] = Sensor((clock,), 1e-6)
    for clock in sorted(sysfs.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq")):
        found[f"CPU {clock.parent.name.removeprefix('policy')} MHz"] = Sensor((clock,), 1e-3)
    for zone in sorted(sysfs.glob("class/thermal/thermal_zone*/temp")):
        found[f"{_text(zone.with_name('type')) or zone.parent.name} \N{DEGREE SIGN}C"] = Sensor((zone,), 1e-3)
    return found


@contextmanager
def sampled(sensors: Mapping[str, Sensor]) -> Iterator[Series]:
    """What it yields is complete on leaving."""
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in sensors}
    leaving = threading.Event()

    def sample() -> None:
        while True:
            for name, sensor in sensors.items():
                if (value := sensor.read()) is not None:
                    series[name].append((time.perf_counter(), value))
            if leaving.wait(_INTERVAL_S):
                return

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield series
    finally:
        leaving.set()
        thread.join()


def readings(series: Series, start_s: float, end_s: float) -> dict[str, Reading]:
    within = {name: [value for at_s, value in own if start_s <= at_s <= end_s] for name, own in series.items()}
    return {
        name: Reading(min=round(min(values), 3), mean=round(statistics.fmean(values), 3), max=round(max(values), 3))
        for name, values in within.items()
        if values
    }


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
