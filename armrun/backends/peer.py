"""What peers share. They get the file as it is, so nothing that armrun does to it reaches them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from armrun.backends.base import Event, Instance, LayerBackend, Program, Shared
from armrun.errors import Unsupported
from armrun.graph import Array, Graph, Layer, Tensor


class Peer(LayerBackend):
    format: str  # of the files that it takes
    start: Callable[..., Instance]

    def refusal(self, layer: Layer) -> str | None:
        return "it runs only whole files"

    def interpret(self, graph: Graph) -> Program:
        raise Unsupported("it runs only whole files")


@dataclass(eq=False, kw_only=True)
class PeerProgram(Program):
    """One subgraph of a file, with the input shapes and the outputs of `graph`."""

    backend: Any
    content: bytes
    subgraph: int
    keep_all: bool  # inner tensors can be read

    @property
    def private_bytes(self) -> int:
        return 2 * len(self.content)  # each instance packs the weights

    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        return self.backend.start(self)


@dataclass(eq=False)
class PeerInstance(Instance):
    program: PeerProgram

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        start = time.perf_counter_ns()
        outputs = self.run(inputs)
        return outputs, [Event(self.program.steps[0], 0, start, time.perf_counter_ns())]
