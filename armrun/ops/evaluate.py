"""Checks layers, and runs them by their operators' NumPy definitions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armrun.errors import Error, Unsupported, located, require
from armrun.graph import SUB_BYTE, Array, Graph, Layer, State, Tensor
from armrun.limits import check_shape
from armrun.ops.base import results
from armrun.ops.widening import round_to_bfloat16, widened

ONLY_WEIGHTS = "which only the weights of FULLY_CONNECTED and EMBEDDING_LOOKUP may be"
Watch = Callable[[Layer, list[Any], list[Array]], None]  # a layer, its inputs and its outputs


def infer(layer: Layer) -> None:
    """Checks a layer whose inputs have shapes, and sets the shapes of its outputs."""
    outputs, layer = layer.outputs, widened(layer)
    for place, each in enumerate(layer.inputs + outputs):
        if each and each.block_size and not (place == 1 and layer.operator.takes_blocks):
            raise Unsupported(f"tensor {each.name!r} is block-quantized, {ONLY_WEIGHTS}")
    shapes = results(layer.operator.shapes(layer, *layer.operator.arguments(layer.inputs)))
    if len(shapes) != len(layer.outputs):
        raise Error(f"it has {len(layer.outputs)} outputs, and must have {len(shapes)}")
    dtypes = map(np.dtype, itertools.cycle(results(layer.operator.dtypes(layer))))
    for output, tensor, shape, dtype in zip(outputs, layer.outputs, shapes, dtypes):
        # Some quantized operators may widen, as SOFTMAX does from int8 to int16.
        if tensor.dtype != dtype and not (tensor.dtype.kind in "iu" and dtype.kind in "iu"):
            raise Error(f"its output {tensor.name!r} is {output.dtype}, and must be {dtype}")
        output.shape = tuple(map(int, shape))
        check_shape(output.shape, tensor.dtype.itemsize)


def _reference(layer: Layer, arrays: Sequence[Any]) -> list[Any]:
    """The operator's results. It gets float32 copies of float16 arrays, variables included."""
    operator, twin, given = layer.operator, widened(layer), list(arrays)
    places = [at for at, tensor in enumerate(twin.inputs) if tensor is not layer.inputs[at]]
    for at in places:
        given[at] = arrays[at].astype(np.float32)
    values = results(operator.reference(twin, *operator.arguments(given)))
    for at in places:
        if layer.input(at).is_variable:
            arrays[at][...] = given[at]
    return values


def run_layer(layer: Layer, arrays: Sequence[Array | None]) -> list[Array]:
    """The outputs of an inferred layer, given an array or None for each of its inputs."""
    operator = layer.operator
    with np.errstate(all="ignore"):
        values = _reference(layer, arrays)
        outputs = [
            np.asarray(value).astype(tensor.dtype, copy=False)
            for tensor, value in zip(layer.outputs, values, strict=True)
        ]
    for place, (tensor, output) in enumerate(zip(layer.outputs, outputs)):
        fits = output.shape == tensor.shape or operator.counts_outputs
        require(fits, f"it gave {list(output.shape)} for {tensor}")
        if tensor.sub_byte:
            outputs[place] = np.asarray(output.clip(*SUB_BYTE[tensor.sub_byte]))
        elif tensor.is_bfloat16:
            outputs[place] = round_to_bfloat16(output)
    if any(tensor.is_variable for tensor in layer.given_inputs):
        return [output.copy() for output in outputs]  # they could be views of the variable
    return outputs


def last_uses(graph: Graph) -> dict[Layer, list[Tensor]]:
    """For each layer, the computed tensors that nothing needs after it."""
    last: dict[Tensor, Layer] = {}
    for layer in graph.layers:
        last.update((tensor, layer) for tensor in layer.given_inputs if tensor in last)
        last.update((tensor, layer) for tensor in layer.outputs)
    for tensor in graph.outputs:
        last.pop(tensor, None)
    uses: dict[Layer, list[Tensor]] = {layer: [] for layer in graph.layers}
    for tensor, layer in last.items():
        uses[layer].append(tensor)
    return uses


def run_graph(
    graph: Graph, arrays: Sequence[Array], watch: Watch | None = None, state: Any = None
) -> list[Array]:
    """Runs a graph whose layers are all inferred, calling `watch` after each.

    Variables are updated in `state`, or start afresh without one. An output may share memory with
    an input or a constant.
    """
    values = dict(zip(graph.inputs, arrays, strict=True))
    state = State() if state is None else state

    def value(tensor: Tensor) -> Array:
        if tensor in values:
            return values[tensor]
        if tensor.is_variable:
            return state[tensor]
        if not tensor.is_constant:
            raise Error(f"tensor {tensor.name!r} is read before it is written")
        return tensor.values.reshape(tensor.shape)

    for layer, finished in last_uses(graph).items():
        with located(layer):
            inputs = [None if tensor is None else value(tensor) for tensor in layer.inputs]
            outputs = run_layer(layer, inputs)
        values.update(zip(layer.outputs, outputs))
        if watch:
            watch(layer, inputs, outputs)
        for tensor in finished:
            del values[tensor]
    return [value(tensor) for tensor in graph.outputs]
