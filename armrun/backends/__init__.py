"""The backends by name, and the options that they share."""

from __future__ import annotations

import difflib
import importlib
import math
import os
from collections.abc import Sequence
from pathlib import Path

from armrun.backends.base import Backend
from armrun.errors import Error, require

DEFAULT = "cpu,ref"
ISAS = ("neon", "dotprod", "i8mm", "avx2", "avxvnni", "avx512", "avx512vnni", "portable")
# name: module, class and aliases. A module is imported only if its backend is asked for.
BACKENDS = {
    "neon": ("cpu.backend", "CpuBackend", ("cpu", "cpuacc")),
    "opencl": ("opencl", "OpenClBackend", ("gpu", "gpuacc")),
    "ref": ("ref", "RefBackend", ("cpuref",)),
    "litert": ("litert", "LiteRtBackend", ("tflite",)),
}
NAMES = {alias: name for name, (*_, aliases) in BACKENDS.items() for alias in (name, *aliases)}


def parse_names(backends: str | Sequence[str]) -> list[str]:
    """The names in a preference list, such as "GpuAcc, cpu", without aliases or repeats."""
    require(isinstance(backends, str | list | tuple), f"{backends!r} is not a backend's name")
    text = backends if isinstance(backends, str) else ",".join(map(str, backends))
    words = text.lower().replace(",", " ").split()
    require(words, f"no backend is named; choose from {', '.join(BACKENDS)}")
    for word in words:
        if word not in NAMES:
            near = "".join(f"did you mean {n}? " for n in difflib.get_close_matches(word, NAMES, 1))
            raise Error(f"unknown backend {word!r}: {near}choose from {', '.join(BACKENDS)}")
    names = list(dict.fromkeys(NAMES[word] for word in words))
    if "litert" in names and len(names) > 1:
        raise Error("the backend litert runs whole models, and cannot be in a list with others")
    return names


def check_used(lists: Sequence[str | Sequence[str]], isa: str | None, device: str | None) -> None:
    """Refuses an option whose backend is in none of the preference lists."""
    names = {name for each in lists for name in parse_names(each)}
    is_used = device is None or "opencl" in names
    require(is_used, "--device chooses an OpenCL device; add --backend opencl")
    is_used = isa in (None, os.environ.get("ARMRUN_ISA", "").lower()) or "neon" in names
    require(is_used, "--isa chooses the CPU's instruction set; add --backend neon")


def backend_class(name: str) -> type[Backend]:
    """Its constructor takes `Options`, and raises `Unsupported` if this machine lacks it."""
    module, kind, _ = BACKENDS[NAMES[name.lower()]]
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def default_threads(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, by its affinity mask and its container's CPU quota."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # another version of cgroups, or a quota of "max"
            continue
        if quota > 0:
            # Rounded down: spinning threads that outrun the quota are stopped for a whole period.
            return max(1, min(cores, math.floor(quota / period)))
    return cores
