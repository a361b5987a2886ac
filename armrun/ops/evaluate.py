"""Checks layers, and runs them by their operators' NumPy definitions.

16-bit floats are computed in float32, and each layer's results are rounded back. An operator needs
no code for them. It meets a twin of a float16 layer, whose tensors are float32. A bfloat16 tensor
is held as float32 anyway, since NumPy has no such type.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from armrun.errors import Error, Unsupported, located, require
from armrun.graph import SUB_BYTE, Array, Graph, Layer, State, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT16, FLOAT32, INT32, View, where
from armrun.limits import check_shape
from armrun.ops.base import results

ONLY_WEIGHTS = "which only the weights of FULLY_CONNECTED and EMBEDDING_LOOKUP may be"
Watch = Callable[[Layer, list[Any], list[Array]], None]  # a layer, its inputs and its outputs


class Widened(Tensor):
    """Its values are converted only if they are asked for."""

    def __init__(self, narrow: Tensor) -> None:
        names = (field.name for field in fields(Tensor) if field.name != "data")
        vars(self).update({name: getattr(narrow, name) for name in names}, dtype=FLOAT32)
        self.narrow = narrow

    @cached_property
    def data(self) -> Array | None:  # type: ignore[override]
        return None if self.narrow.data is None else self.narrow.data.astype(FLOAT32)

    @property
    def is_constant(self) -> bool:
        return self.narrow.is_constant

    @property
    def values(self) -> Array:
        return self.narrow.values.astype(FLOAT32)


def widened(layer: Layer) -> Layer:
    """The layer as its operator sees it."""
    if layer.operator.takes_float16:
        return layer
    twins = {t: Widened(t) for t in layer.given_inputs + layer.outputs if t.dtype == FLOAT16}
    if not twins:
        return layer
    inputs = [tensor and twins.get(tensor, tensor) for tensor in layer.inputs]
    return replace(layer, inputs=inputs, outputs=[twins.get(t, t) for t in layer.outputs])


def round_to_bfloat16(x: Array) -> Array:
    """To 8 significant bits, halves to even."""
    with np.errstate(all="ignore"):
        step = np.ldexp(1.0, np.maximum(np.frexp(x)[1], np.finfo(FLOAT32).minexp + 1) - 8)
        return np.asarray(np.rint(x / step) * step, FLOAT32)


def lower_to_bfloat16(build: Builder, x: View) -> View:
    bits = build.bitcast(x, INT32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    is_nan = (bits & 0x7FFFFFFF) > 0x7F800000  # rounding could carry it into another value
    return build.reshape(build.bitcast(where(is_nan, 0x7FC00000, rounded), FLOAT32), x.shape)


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


def run_layer(layer: Layer, arrays: Sequence[Any]) -> list[Array]:
    """The outputs of an inferred layer, given an array or None for each of its inputs."""
    operator, twin, given = layer.operator, widened(layer), list(arrays)
    places = [at for at, tensor in enumerate(twin.inputs) if tensor is not layer.inputs[at]]
    with np.errstate(all="ignore"):
        for at in places:  # it gets float32 copies of float16 arrays, variables included
            given[at] = arrays[at].astype(np.float32)
        values = results(operator.reference(twin, *operator.arguments(given)))
        for at in places:
            if layer.input(at).is_variable:
                arrays[at][...] = given[at]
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


def last_uses(graph: Graph) -> dict[Layer, set[Tensor]]:
    """For each layer, the computed tensors that nothing needs after it."""
    left = {tensor for layer in graph.layers for tensor in layer.outputs} - set(graph.outputs)
    uses: dict[Layer, set[Tensor]] = {}
    for layer in reversed(graph.layers):
        uses[layer] = left.intersection(layer.given_inputs + layer.outputs)
        left -= uses[layer]
    return dict(reversed(uses.items()))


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
