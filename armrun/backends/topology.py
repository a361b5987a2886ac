"""The cores that this process may use. native/runtime/topology.cpp says which are fast."""

import ctypes
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from armrun import native

CPU = "sys/devices/system/cpu/cpu"


def system_path(path: str) -> Path:
    """A path in /proc or /sys, or in another machine's copy of them."""
    return Path(os.environ.get("ARMRUN_SYSTEM_ROOT", "/"), path)


def system_text(path: str | Path) -> str:
    """Empty where the system does not say."""
    try:
        return system_path(str(path)).read_text(errors="replace").strip()
    except OSError:
        return ""


@cache  # it takes longer than a small model's load
def second_level(cpu: int, system: Path) -> tuple[int | None, list[int]]:
    """The bytes of a core's L2 cache, and the CPUs that share it."""
    for index in system.glob(f"{CPU}{cpu}/cache/index*"):
        size = re.fullmatch(r"(\d+)K", system_text(index.absolute() / "size"))
        if size and system_text(index.absolute() / "level") == "2":
            spans = re.findall(r"(\d+)-?(\d*)", system_text(index.absolute() / "shared_cpu_list"))
            sharers = [n for low, high in spans for n in range(int(low), int(high or low) + 1)]
            return int(size[1]) << 10, sharers or [cpu]
    return None, [cpu]


@dataclass
class Cluster:
    cpus: list[int]
    capacity: int
    is_fast: bool
    cache_bytes: int | None
    cache_sharers: int


@dataclass(frozen=True)
class Topology:
    capacities: dict[int, int]  # of each CPU in the affinity mask, fastest first
    fast: int  # the first so many are not little cores
    usable: int  # how many of them the CPU quota can keep busy

    @staticmethod
    def read() -> "Topology":
        found = native.make("Topology")
        native.library().armrun_topology(ctypes.byref(found))
        capacities = {core.cpu: core.capacity for core in found.cores[: found.count]}
        return Topology(capacities, found.fast, found.usable)

    def clusters(self) -> list[Cluster]:
        kinds: dict[object, Cluster] = {}
        for at, (cpu, capacity) in enumerate(self.capacities.items()):
            size, sharers = second_level(cpu, system_path(""))
            new = Cluster([], capacity, at < self.fast, size, len(sharers))
            kinds.setdefault((capacity, size), new).cpus.append(cpu)
        return list(kinds.values())

    def cache_bytes(self, threads: int) -> int | None:
        """The least L2 cache that one of so many threads has to itself, on the fast cores."""
        busy = list(self.capacities)[: min(threads, self.fast)]
        kinds = {self.capacities[cpu]: cpu for cpu in reversed(busy)}
        caches = (second_level(cpu, system_path("")) for cpu in kinds.values())
        shares = [size // len({*busy} & {*sharers}) for size, sharers in caches if size]
        return min(shares, default=None)
