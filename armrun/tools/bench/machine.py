"""The machine that a benchmark runs on."""

import os
import platform
import re
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from armrun import __version__
from armrun.backends.cpu.target import features
from armrun.backends.topology import CPU, Topology, system_path, system_text
from armrun.errors import Error, require
from armrun.graph import Array
from armrun.tools.bench.results import Benchmark, Conditions, Machine

FIRMWARE = ("under-voltage", "a capped clock", "throttling", "the soft temperature limit")


def start_benchmark() -> Benchmark:
    """A benchmark of now, with no results yet."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Benchmark(__version__, now, describe(), [])


def describe() -> Machine:
    before = conditions()
    return Machine(
        cpu=_cpu_name(),
        architecture=platform.machine(),
        system=f"{platform.system()} {platform.release()}",
        cpus=sorted(Topology.read().capacities),
        features=features(),
        governor=before.governor,
        python=platform.python_version(),
        before=before,
    )


def conditions() -> Conditions:
    policy = f"{CPU}{next(iter(Topology.read().capacities))}/cpufreq/"
    names = "scaling_cur_freq", "scaling_max_freq", "cpuinfo_max_freq"
    clock, limit, most = (_thousandths(policy + name) for name in names)
    thermal, signs = system_path("sys/class/thermal").absolute(), []
    temperatures = filter(None, map(_thousandths, thermal.glob("thermal_zone*/temp")))
    if limit and most and limit < most:
        signs.append(f"the clock is held to {limit:.0f} of {most:.0f} MHz")
    for cooler in thermal.glob("cooling_device*"):
        if "freq" in (kind := system_text(cooler / "type")) and _thousandths(cooler / "cur_state"):
            signs.append(f"heat has turned on {kind}")
    # A Raspberry Pi's firmware lowers the clock without telling cpufreq.
    devices = system_path("sys/devices/platform").absolute()
    for flags in devices.glob("soc*/*firmware/get_throttled"):
        bits = int(system_text(flags) or "0", 16)
        signs += [f"the firmware reports {x}" for at, x in enumerate(FIRMWARE) if bits >> at & 1]
    governor = system_text(policy + "scaling_governor") or None
    return Conditions(governor, clock, limit, max(temperatures, default=None), signs)


def _thousandths(path: str | Path) -> float | None:
    text = system_text(path)
    return int(text) / 1000 if text.lstrip("-").isdecimal() else None


def watch_cpu_share() -> Callable[[], float | None]:
    """Gives a function for `Result.cpu_share` from now on. Only Linux tells."""
    files = list(Path("/proc/self/task").glob("*/schedstat"))  # nanoseconds running, and waiting

    def read() -> Array:
        return np.array([(system_text(file) or "0 0").split()[:2] for file in files], np.int64)

    def share() -> float | None:
        spent_ns = np.maximum(read() - before, 0)  # a thread may have ended
        return float(spent_ns[:, 0].sum() / spent_ns.sum()) if spent_ns.any() else None

    before = read()
    return share


def pin(cpus: set[int]) -> None:
    """Keeps this thread, and the threads and processes that it starts from now on, on `cpus`."""
    require(hasattr(os, "sched_setaffinity"), "--cpus needs Linux")
    usable = sorted(Topology.read().capacities)
    if absent := cpus.difference(usable):
        listed = ", ".join(map(str, usable))
        raise Error(f"--cpus: there is no CPU {min(absent)} to use; choose from {listed}")
    os.sched_setaffinity(0, cpus)


def _cpu_name() -> str:
    """Linux on Arm gives part numbers in place of a name: one for each kind of core."""
    info = system_text("proc/cpuinfo")
    for key, prefix in ("CPU part", "Arm part "), ("model name", ""):
        if names := re.findall(rf"^{key}\s*: (.+)$", info, re.MULTILINE):
            return prefix + " + ".join(dict.fromkeys(names))
    return platform.processor() or "unknown CPU"
