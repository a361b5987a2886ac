"""The backends by name, and the options that they share."""

import importlib
import os
from collections.abc import Sequence

from armrun.backends.base import Backend
from armrun.backends.topology import Topology
from armrun.errors import Error, nearest, require

DEFAULT = "cpu,ref"
ISAS = ("neon", "dotprod", "i8mm", "avx2", "avxvnni", "avx512", "avx512vnni", "portable")
# name: module, class and aliases. A module is imported only if its backend is asked for.
BACKENDS = {
    "neon": ("cpu.backend", "CpuBackend", ("cpu", "cpuacc")),
    "opencl": ("opencl", "OpenClBackend", ("gpu", "gpuacc")),
    "ref": ("ref", "RefBackend", ("cpuref",)),
    "litert": ("peer", "LiteRtBackend", ("tflite",)),
    "onnxruntime": ("peer", "OnnxRuntimeBackend", ("ort",)),
}
PEERS = ("litert", "onnxruntime")
NAMES = {alias: name for name, (*_, aliases) in BACKENDS.items() for alias in (name, *aliases)}


def parse_names(backends: str | Sequence[str]) -> list[str]:
    """The names in a preference list, such as "GpuAcc, cpu", without aliases or repeats."""
    require(isinstance(backends, str | list | tuple), f"{backends!r} is not a backend's name")
    text = backends if isinstance(backends, str) else ",".join(map(str, backends))
    words = text.lower().replace(",", " ").split()
    require(words, f"no backend is named; choose from {', '.join(BACKENDS)}")
    for word in words:
        if word not in NAMES:
            raise Error(nearest(word, NAMES, "backend"))
    names = list(dict.fromkeys(NAMES[word] for word in words))
    if names[1:] and (peer := next((name for name in names if name in PEERS), None)):
        raise Error(f"the backend {peer} runs whole models, and cannot be in a list with others")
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


def default_threads() -> int:
    """The fast cores of the affinity mask, as far as the process's CPU quota keeps them busy."""
    cores = Topology.read()
    return min(cores.fast, cores.usable)
