"""The `ref` backend: each operator's NumPy definition, one layer at a time."""

import importlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.backends import base
from armrun.backends.base import Event, Instance, Memory, Program, Shared, StepInfo, deliver
from armrun.graph import Array, Graph, Layer, Tensor
from armrun.limits import check_memory

TEMPORARY_BYTES = 32  # for each value of a layer: a reference holds about four 64-bit copies


def _evaluate() -> Any:
    """Imported late: a saved program lists this backend as a fallback, and needs no operator."""
    return importlib.import_module("armrun.ops.evaluate")


class RefBackend(base.LayerBackend):
    name = "ref"
    level = f"numpy {np.__version__}"

    def interpret(self, graph: Graph) -> Program:
        read = {tensor for layer in graph.walk() for tensor in layer.given_inputs}
        weights_bytes = sum(tensor.nbytes for tensor in read if tensor.is_constant)
        state_bytes = sum(tensor.nbytes for tensor in read if tensor.is_variable)
        memory = Memory(weights_bytes, state_bytes, _peak_bytes(graph))
        ends = [tensor for layer in graph.walk() for tensor in layer.given_inputs + layer.outputs]
        largest = max((tensor.size for tensor in ends if not tensor.is_constant), default=0)
        check_memory(memory.total_bytes + TEMPORARY_BYTES * largest)
        return RefProgram(graph, [_step(layer) for layer in graph.layers], memory)


def _step(layer: Layer) -> StepInfo:
    moved = sum(tensor.nbytes for tensor in layer.given_inputs + layer.outputs)
    return StepInfo(layer, "numpy", (), layer.operator.multiply_adds(layer), moved)


def _peak_bytes(graph: Graph) -> int:
    """The most that computed tensors hold at once."""
    held = peak = 0
    for layer, finished in _evaluate().last_uses(graph).items():
        held += sum(tensor.nbytes for tensor in layer.outputs)
        peak = max(peak, held)
        held -= sum(tensor.nbytes for tensor in finished)
    return peak


class RefProgram(Program):
    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        return RefInstance(self, state)


@dataclass(eq=False)
class RefInstance(Instance):
    program: Program
    state: Mapping[Tensor, Array]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        return deliver(_evaluate().run_graph(self.program.graph, inputs, None, self.state), outputs)

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        times = [time.perf_counter_ns()]
        outputs = _evaluate().run_graph(
            self.program.graph, inputs, lambda *_: times.append(time.perf_counter_ns()), self.state
        )
        spans = zip(self.program.steps, times, times[1:])
        return deliver(outputs), [Event(step, 0, start, end) for step, start, end in spans]
