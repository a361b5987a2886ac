"""What every backend offers.

A backend makes a program of a static graph: every shape is known and constants are folded. The
program is read-only and shared. Each instance of it runs with one network's state and memory.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from armrun.errors import Error
from armrun.graph import Array, DType, Graph, Layer, Tensor

if TYPE_CHECKING:  # a saved program runs without the compiler
    from armrun.compiler.memory import Arena
    from armrun.ir.primitives import Lowered, OnStep, Step
    from armrun.ir.values import Buffer

PRECISIONS = ("fp32", "fp16", "bf16")
Shared = dict[type, Any]  # what the instances of one network have in common, by its class
Execute = Callable[[bool], list["Event"]]


@dataclass(frozen=True)
class Options:
    threads: int = 1
    exact: bool = False
    isa: str | None = None
    device: str | None = None
    fuse: bool = True
    winograd: bool = True
    precision: str = "fp32"

    @property
    def arithmetic(self) -> dict[str, Any]:
        """Those that change the steps, and that a compiled file keeps."""
        return {name: getattr(self, name) for name in ("exact", "fuse", "winograd", "precision")}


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

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Execute:
        """A function that runs from and into these arrays, and times the steps if it is asked to.

        An output may be one of the inputs.
        """

        def execute(is_timed: bool) -> list[Event]:
            results, events = self.profile(inputs) if is_timed else (self.run(inputs), [])
            deliver(results, outputs)
            return events

        return execute

    def reset(self) -> None:  # noqa: B027
        """Clears any state that it keeps outside the arrays that it was given."""


@dataclass(eq=False)
class Program(ABC):
    graph: Graph
    steps: list[StepInfo] = field(default_factory=list)
    memory: Memory = Memory()

    @property
    def private_bytes(self) -> int:
        """The memory that it and an instance hold, and share with no other program."""
        return self.memory.weights_bytes + self.memory.scratch_bytes

    @abstractmethod
    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        """`state` has a C-contiguous array for each variable. Runs update those in place."""


class Backend:
    name: str
    level: str  # what really runs: an instruction set, a device or a library's version
    precisions: Sequence[str] = ("fp32",)

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def precision(self) -> str:
        """A fallback that lacks the precision runs its layers in float32."""
        return self.options.precision if self.options.precision in self.precisions else "fp32"

    def check_precision(self) -> None:
        """For the preferred backend."""
        if self.precision != self.options.precision:
            where = f"the CPU ({self.level})" if self.name == "neon" else f"the backend {self.name}"
            has = " and ".join(self.precisions)
            raise Error(f"--precision {self.options.precision} is not available: {where} has {has}")


class LayerBackend(Backend, ABC):
    """Takes the layers as they are."""

    def refusal(self, layer: Layer) -> str | None:
        """Why it cannot run this layer of a static graph, or None if it can."""
        return None

    @abstractmethod
    def interpret(self, graph: Graph) -> Program:
        """Raises `Unsupported` if there is a layer that it refuses."""


class KernelBackend(Backend, ABC):
    """Takes steps, and gives each a kernel. planner/driver.py calls its methods in this order.

    Each raises `Unsupported` for a step that it cannot run, and leaves its arguments as they are.
    """

    byte: DType  # the type of 8-bit activations that its kernels take
    alignment = 64  # this and the next two are options of the memory plan
    writes_in_place = False
    held_bytes = 0

    def legalize(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Before fusion, replaces what it cannot run with what it can."""
        return steps

    def select(self, steps: Sequence[Step], external: Collection[Buffer]) -> Sequence[Step]:
        """After fusion, chooses algorithms, and cuts or joins steps to suit its kernels."""
        return steps

    @abstractmethod
    def bind(self, lowered: Lowered, arena: Arena, on_packed: OnStep) -> Program:
        """It may call `on_packed` for each step whose weights it has finished reading.

        A layer whose operator `counts_outputs` must be last. Its first output comes back trimmed.
        """

    def check(self, lowered: Lowered, arena: Arena) -> None:
        """Refuses what `bind` would, at less cost if it can."""
        self.bind(lowered, arena, lambda _: None)
