"""What every reader and writer needs to know about the graphs inside layers."""

import dataclasses
import functools
from typing import Any

from armrun import limits
from armrun.errors import Error, require
from armrun.graph import Graph, Tensor


@functools.cache
def graph_fields(kind: Any) -> tuple[str, ...]:
    """The options of an operator's class that hold a subgraph, or several."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return tuple(field.name for field in fields if "Graph" in str(field.type))


def tensors_of(graph: Graph) -> list[Tensor]:
    tensors = list(graph.inputs)
    for layer in graph.layers:
        tensors += layer.given_inputs + layer.intermediates + layer.outputs
    return list(dict.fromkeys(tensors + graph.outputs))


def number(graph: Graph) -> None:
    """Gives layers and tensors the indices that they would have in a file."""
    graph.tensors = tensors_of(graph)
    for index, tensor in enumerate(graph.tensors):
        tensor.index = index
    for index, layer in enumerate(graph.layers):
        layer.index = index


def check_nesting(graphs: list[Graph]) -> None:
    """Refuses graphs that call themselves, or that grow too large once calls are written out."""
    known: dict[Graph, tuple[int, int]] = {}

    def measure(graph: Graph, callers: tuple[Graph, ...]) -> tuple[int, int]:
        require(graph not in callers, f"subgraph {graph.name!r} calls itself")
        if graph not in known and len(callers) <= limits.MAX_NESTING:
            calls = (called for layer in graph.layers for called in layer.subgraphs)
            inner = [measure(called, (*callers, graph)) for called in calls]
            depth = max((depth + 1 for depth, _ in inner), default=0)
            known[graph] = depth, len(graph.layers) + sum(count for _, count in inner)
        depth, count = known.get(graph, (0, 0))
        if len(callers) + depth > limits.MAX_NESTING:
            raise Error(f"its subgraphs are nested past the limit of {limits.MAX_NESTING}")
        if count > limits.MAX_LAYERS:
            raise Error(f"it has {count} layers, past the limit of {limits.MAX_LAYERS}")
        return depth, count

    for graph in graphs:
        measure(graph, ())
