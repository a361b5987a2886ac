"""The machine that a program is compiled for: this one, or a board."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from armrun import native
from armrun.backends import ISAS, default_threads
from armrun.backends.base import Options
from armrun.errors import Error

DEFAULT_CACHE_BYTES = 512 << 10  # a Cortex-A76's, as in a Raspberry Pi 5


def isas() -> list[str]:
    """The instruction sets that this CPU runs, best first."""
    return native.library().armrun_isas().decode().split()


def features() -> list[str]:
    return native.library().armrun_features().decode().split()


def precisions(isa: str, is_here: bool = True) -> list[str]:
    """Those of this CPU, or else of the best that has the instruction set."""
    traits = native.traits(isa)
    built = [name for name, own in (("fp16", traits.f16), ("bf16", traits.bf16)) if own.depth]
    return ["fp32", *(name for name in built if not is_here or name in features())]


@cache
def cache_bytes() -> int:
    """The size of a core's second-level cache. Many Arm boards do not say."""
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()[:-2]) << 10
    except (OSError, ValueError):
        return DEFAULT_CACHE_BYTES


@dataclass(frozen=True)
class Target:
    isa: str
    threads: int
    cache_bytes: int
    unsigned_bytes: bool

    @staticmethod
    def of(isa: str, threads: int, cache_bytes: int) -> Target:
        if isa not in ISAS:
            raise Error(f"unknown instruction set {isa!r}; choose from {', '.join(ISAS)}")
        return Target(isa, threads, cache_bytes, bool(native.traits(isa).unsigned_bytes))

    @staticmethod
    def here(options: Options) -> Target:
        # Threads past the cores would only take turns, and hold up those that wait for them.
        if (threads := options.threads) > 2:
            threads = min(threads, max(default_threads(), 2))
        target = Target.of((options.isa or isas()[0]).lower(), threads, cache_bytes())
        if target.isa not in isas():
            raise Error(f"this CPU lacks {target.isa}; it runs {', '.join(isas())}")
        return target
