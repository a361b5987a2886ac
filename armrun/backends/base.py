"""What every backend offers.

A backend compiles a static graph: every shape is known and constants are folded. The program that
it returns is read-only and shared. Each instance of it has its own working memory.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from armrun.graph import Array, Graph, Layer, Tensor


@dataclass(frozen=True)
class Options:
    threads: int = 1
    exact: bool = False
    isa: str | None = None
    device: str | None = None
    fuse: bool = True
    winograd: bool = True


@dataclass(frozen=True, eq=False)
class StepInfo:
    """One row of a profile. A layer may have no step, or several."""

    layer: Layer | None  # None for transfers and other work at the graph's edges
    kernel: str
    merged: tuple[Layer, ...] = ()  # other layers whose work this step does
    multiply_adds: int = 0
    bytes_moved: int = 0


@dataclass(frozen=True)
class Event:
    """One thread's work on one window of a step, on the clock of `time.perf_counter_ns`."""

    step: StepInfo
    thread: int
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class Memory:
    weights_bytes: int = 0
    state_bytes: int = 0
    scratch_bytes: int = 0  # the arena and the threads' own buffers


class Instance(ABC):
    """Runs a program. The caller checks the arrays, and makes one call at a time."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        """Returns new arrays, or fills the given C-contiguous ones and returns those."""

    @abstractmethod
    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        """As `run`, with the steps timed."""


@dataclass(eq=False)
class Program(ABC):
    graph: Graph
    steps: list[StepInfo] = field(default_factory=list)
    memory: Memory = Memory()

    @abstractmethod
    def instantiate(self, state: Mapping[Tensor, Array]) -> Instance:
        """`state` has a C-contiguous array for each variable. Runs update those in place."""


class Backend(ABC):
    name: str
    level: str  # what really runs: an instruction set, a device or a library's version

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def refusal(self, layer: Layer) -> str | None:
        """Why it cannot run this layer of a static graph, or None if it can."""

    @abstractmethod
    def compile(self, graph: Graph) -> Program:
        """Raises `Unsupported` if there is a layer that it refuses.

        A layer whose operator `counts_outputs` must be last. Its outputs come back trimmed.
        """
