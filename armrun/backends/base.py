"""What every backend offers.

A backend compiles a static graph: every shape is known and constants are folded. The program that
it returns is read-only and shared. Each instance of it has its own working memory.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from armrun.graph import Array, Graph, Layer, Tensor


@dataclass(frozen=True)
class Options:
    threads: int = 1
    exact: bool = False
    isa: str | None = None
    device: str | None = None
    fuse: bool = True
    winograd: bool = True


@dataclass(eq=False)
class StepInfo:
    """One row of a profile. A layer may have no step, or several."""

    layer: Layer | None  # None for transfers and other work at the graph's edges
    kernel: str
    merged: tuple[Layer, ...] = ()  # other layers whose work this step does
    multiply_adds: int = 0
    bytes_moved: int = 0
    backend: str = ""  # filled in by placement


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

    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.state_bytes + self.scratch_bytes

    def __add__(self, other: Memory) -> Memory:
        return Memory(*(a + b for a, b in zip(astuple(self), astuple(other))))


def deliver(arrays: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
    """Copies results as `Instance.run` promises: to new arrays, or into the given ones."""
    if outputs is None:
        return [np.array(array, order="C") for array in arrays]
    for array, output in zip(arrays, outputs):
        output[...] = array
    return list(outputs)


class Instance(ABC):
    """Runs a program. The caller checks the arrays, and makes one call at a time."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        """Returns new arrays, or fills the given C-contiguous ones and returns those."""

    @abstractmethod
    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        """As `run`, with the steps timed."""

    def reset(self) -> None:  # noqa: B027
        """Clears any state that it keeps outside the arrays that it was given."""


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

        A layer whose operator `counts_outputs` must be last. Its first output comes back trimmed.
        """
