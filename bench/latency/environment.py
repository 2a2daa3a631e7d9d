"""The machine and the software that a run was made on."""

import os
import platform
from datetime import datetime, timezone
from pathlib import Path

from ...common.cores import core_count
from ...engines.doctor import hardware, package_versions

CHANGING = ("date", "load")
"""What differs between two runs on one machine."""
_INT8_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")
_CPU_INFO = Path("/proc/cpuinfo")
_GOVERNOR = Path("/sys/devices/system/cpu/cpufreq/policy0/scaling_governor")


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
