"""Seeded inputs that a model can always run on."""

from collections.abc import Mapping, Sequence

import numpy as np

from armrun.errors import Error, located, require
from armrun.graph import Array, Graph, Layer, Model, Shape, Tensor, with_named_sizes
from armrun.limits import check_shape

# An index passes through these on its way to a table, whatever its type is at that point.
_CARRIERS = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "STRIDED_SLICE", "SLICE", "TRANSPOSE"}
_CARRIERS |= {"CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "QUANTIZE", "DEQUANTIZE"}


def aliases(model: Model, graph: Graph) -> dict[str, Tensor]:
    """The names that signatures give to a graph's inputs."""
    named = (pair for signature in model.signatures.values() for pair in signature.inputs.items())
    return {name: tensor for name, tensor in named if tensor in graph.inputs}


def find_input(inputs: Sequence[Tensor], name: str, aliases: Mapping[str, Tensor] = {}) -> int:
    """The position of the input that a user named, or numbered. A sole input needs no name."""
    names = [tensor.name for tensor in inputs]
    if name in names:
        return names.index(name)
    if name in aliases:
        return inputs.index(aliases[name])
    if name in map(str, range(len(names))) or (not name and len(names) == 1):
        return int(name or 0)
    problem = f"the model has no input {name!r}" if name else "say which input is meant, as NAME="
    raise Error(f"{problem}; its inputs are {', '.join(map(repr, names))}")


def input_shapes(
    graph: Graph, shapes: Mapping[str, Shape] | None = None, names: Mapping[str, Tensor] = {}
) -> list[Shape]:
    """Each input's shape: the one given under its name, or else the one in the file."""
    result = [tensor.shape for tensor in graph.inputs]
    with located("--shape"):
        for name, shape in with_named_sizes(graph.inputs, shapes or {}).items():
            position = find_input(graph.inputs, name, names)
            check_shape(shape, graph.inputs[position].dtype.itemsize)
            result[position] = shape
    return result


def random_inputs(
    graph: Graph, seed: int = 0, shapes: Mapping[str, Shape] | None = None
) -> list[Array]:
    generator = np.random.default_rng(seed)
    bounds: dict[Tensor, int] = {}
    _find_bounds(graph, bounds)
    return [
        np.array(_draw(generator, tensor, shape, bounds.get(tensor)), tensor.dtype, order="C")
        for tensor, shape in zip(graph.inputs, input_shapes(graph, shapes))
    ]


def _draw(generator: np.random.Generator, tensor: Tensor, shape: Shape, bound: int | None) -> Array:
    kind = tensor.dtype.kind
    require(kind in "biufc", f"input {tensor.name!r} is {tensor.dtype}, which armrun cannot make")
    if kind == "b":
        return generator.integers(0, 2, shape)
    if kind in "fc" and bound is None:
        return generator.random(shape, np.float32) * 2 - 1
    if kind in "fc":
        return generator.integers(0, max(bound or 1, 1), shape)
    low, high = np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
    if bound is not None:
        low = tensor.zero_point
        high = min(high, low + int(max(bound - 1, 0) / (tensor.scale or 1)))
    elif tensor.dtype.itemsize > 2:
        low, high = 1, 1 if "mask" in tensor.name.lower() else 4  # or counts and divisors
    return generator.integers(low, high, shape, tensor.dtype, endpoint=True)


def _table_index(layer: Layer) -> tuple[Tensor, int] | None:
    """The input of this layer that indexes a table, and the table's length."""
    name = layer.kind
    if name == "GATHER":
        return layer.input(1), _length(layer.input(0), getattr(layer.operator, "axis", 0))
    if name == "GATHER_ND":
        depth = _length(layer.input(1), -1)
        return layer.input(1), min(layer.input(0).shape[:depth], default=1)
    if name == "EMBEDDING_LOOKUP":
        return layer.input(0), _length(layer.input(1), 0)
    if name == "SCATTER_ND":
        shape = layer.input(2).data
        return layer.input(0), 1 if shape is None else int(shape.min(initial=1 << 30))
    if name == "ONE_HOT" and (depth_value := layer.input(1).data) is not None:
        return layer.input(0), int(depth_value.max(initial=1))
    if name == "SEGMENT_SUM":  # its ids must also be in order
        return layer.input(1), 1
    if name.startswith("UNSORTED_SEGMENT"):
        count = layer.input(2).data
        return layer.input(1), 1 if count is None else int(count.max(initial=1))
    return None


def _length(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis] if -tensor.rank <= axis < tensor.rank else 1


def _find_bounds(graph: Graph, bounds: dict[Tensor, int]) -> None:
    """Carries each table's length back from the layer that indexes it, towards the inputs."""

    def limit(tensor: Tensor | None, bound: int | None) -> None:
        if tensor is not None and bound is not None:
            bounds[tensor] = min(bound, bounds.get(tensor, bound))

    for layer in reversed(graph.layers):
        for inner in layer.subgraphs:  # its inputs are the layer's last ones
            _find_bounds(inner, bounds)
            for outer, tensor in zip(reversed(layer.inputs), reversed(inner.inputs)):
                limit(outer, bounds.get(tensor))
        if index := _table_index(layer):
            limit(*index)
        for source in layer.given_inputs:
            is_plain_integer = source.dtype.kind in "iu" and not source.is_quantized
            if layer.kind in _CARRIERS or (is_plain_integer and layer.kind != "SHAPE"):
                for output in layer.outputs:
                    limit(source, bounds.get(output))
