"""The machine that a program is compiled for: this one, or a board."""

from dataclasses import dataclass

from armrun import native
from armrun.backends import ISAS
from armrun.backends.base import Options
from armrun.backends.topology import Topology
from armrun.errors import Error

DEFAULT_CACHE_BYTES = 512 << 10  # a Cortex-A76's, as in a Raspberry Pi 5. Many boards do not say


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


@dataclass(frozen=True)
class Target:
    isa: str
    threads: int
    cache_bytes: int
    unsigned_bytes: bool
    little_threads: int = 0  # those of the threads that are left to little cores

    @staticmethod
    def of(isa: str, threads: int, cache_bytes: int, little_threads: int = 0) -> "Target":
        if isa not in ISAS:
            raise Error(f"unknown instruction set {isa!r}; choose from {', '.join(ISAS)}")
        is_unsigned = bool(native.traits(isa).unsigned_bytes)
        return Target(isa, threads, cache_bytes, is_unsigned, little_threads)

    @staticmethod
    def on(cores: Topology, isa: str, threads: int) -> "Target":
        little = max(min(threads, len(cores.capacities)) - cores.fast, 0)
        return Target.of(isa, threads, cores.cache_bytes(threads) or DEFAULT_CACHE_BYTES, little)

    @staticmethod
    def here(options: Options) -> "Target":
        # Threads past the cores would only take turns, and hold up those that wait for them.
        cores = Topology.read()
        threads = min(options.threads, max(cores.usable, 2))
        target = Target.on(cores, (options.isa or isas()[0]).lower(), threads)
        if target.isa not in isas():
            raise Error(f"this CPU lacks {target.isa}; it runs {', '.join(isas())}")
        return target
