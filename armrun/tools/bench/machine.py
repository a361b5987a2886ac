"""The machine that a benchmark runs on."""

import os
import platform
import re
from datetime import datetime, timezone
from pathlib import Path

from armrun import __version__
from armrun.backends.cpu.target import features
from armrun.errors import require
from armrun.tools.bench.results import Benchmark, Machine


def start_benchmark() -> Benchmark:
    """A benchmark of here and now, with no results yet."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Benchmark(__version__, now, _describe(), [])


def _describe() -> Machine:
    cpus = usable_cpus()
    governor = _text(f"/sys/devices/system/cpu/cpu{cpus[0]}/cpufreq/scaling_governor")
    return Machine(
        cpu=_cpu_name(),
        architecture=platform.machine(),
        system=f"{platform.system()} {platform.release()}",
        cpus=cpus,
        features=features(),
        governor=governor.strip() or None,
        python=platform.python_version(),
    )


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def pin(cpus: set[int]) -> None:
    """Keeps this thread, and the threads and processes that it starts from now on, on `cpus`."""
    require(hasattr(os, "sched_setaffinity"), "--cpus needs Linux")
    usable = usable_cpus()
    require(
        cpus.issubset(usable),
        f"--cpus: there is no CPU {min(cpus.difference(usable), default=0)} to use; "
        f"choose from {', '.join(map(str, usable))}",
    )
    os.sched_setaffinity(0, cpus)


def _text(path: str) -> str:
    return Path(path).read_text(errors="replace") if os.access(path, os.R_OK) else ""


def _cpu_name() -> str:
    """Linux on Arm gives part numbers in place of a name: one for each kind of core."""
    info = _text("/proc/cpuinfo")
    for key, prefix in ("model name", ""), ("CPU part", "Arm part "):
        if names := re.findall(rf"^{key}\s*: (.+)$", info, re.MULTILINE):
            return prefix + " + ".join(dict.fromkeys(names))
    return platform.processor() or "unknown CPU"
