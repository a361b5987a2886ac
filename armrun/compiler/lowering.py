"""Lowers a static graph to steps, by asking each layer's operator."""

from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial

import numpy as np

from armrun.errors import Error, located
from armrun.graph import SUB_BYTE, Graph, Layer, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Lowered
from armrun.ir.values import FLOAT32, INT32, Buffer, Value, View, constant
from armrun.ops.base import results
from armrun.ops.evaluate import lower_to_bfloat16, widened


class Views(dict[Tensor, View]):
    """Each tensor's view. Constants and variables get theirs when they are first asked for."""

    def __init__(self, build: Builder) -> None:
        self.build = build
        self.variables: dict[Tensor, View] = {}

    def __missing__(self, tensor: Tensor) -> View:
        if tensor.is_variable:
            view = self.build.empty(tensor.shape, tensor.dtype, mutable=True)
            self.variables[tensor] = view
        elif tensor.is_constant:
            view = constant(tensor.values.reshape(tensor.shape), tensor.dtype)
        else:
            raise Error(f"tensor {tensor.name!r} is read before it is written")
        self[tensor] = view
        return view


def _lower_layer(build: Builder, layer: Layer, views: Mapping[Tensor, View]) -> list[Value]:
    """The operator's results. It gets float32 copies of float16 views, variables included."""
    operator, twin = layer.operator, widened(layer)
    pairs = dict(zip(layer.given_inputs, twin.given_inputs))
    copies = {t: _float32_copy(build, views[t]) for t, wide in pairs.items() if wide is not t}
    bits = operator.packed_bits(twin)
    inputs = [
        constant(t.packed(bits)) if t and bits and place == 1 else t and copies.get(t, views[t])
        for place, t in enumerate(layer.inputs)
    ]
    values = results(operator.lower(build, twin, *operator.arguments(inputs)))
    for tensor, copy in copies.items():
        if tensor.is_variable:
            build.assign(views[tensor], copy)
    return values


def _float32_copy(build: Builder, view: View) -> View:
    if view.data is not None:
        return constant(view.data, FLOAT32)
    return build.assign(build.empty(view.shape, FLOAT32, view.buffer.is_mutable), view)


def lower_layers(
    build: Builder, layers: Sequence[Layer], views: MutableMapping[Tensor, View]
) -> View | None:
    """Appends the layers' steps and enters their outputs in `views`. Returns the last count."""
    outer, count = build.layer, None
    for layer in layers:
        build.layer, operator = layer, layer.operator
        # As in a reference, a ratio of scales may be infinite. Whatever cannot take it refuses it.
        with located(layer), np.errstate(over="ignore", divide="ignore"):
            values = _lower_layer(build, layer, views)
            count = build.store(values.pop(), INT32) if operator.counts_outputs else None
            states = {views[tensor].buffer for tensor in layer.given_inputs if tensor.is_variable}
            for tensor, value in zip(layer.outputs, values, strict=True):
                view = build.store(value, tensor.dtype)
                if tensor.sub_byte:
                    view = build.store(view.clamp(*SUB_BYTE[tensor.sub_byte]), tensor.dtype)
                elif tensor.is_bfloat16:
                    view = lower_to_bfloat16(build, view)
                if view.buffer in states:  # a later layer may change the variable under it
                    view = build.copy(view)
                assert view.shape == tensor.shape, f"{layer} gave {view.shape} for {tensor}"
                views[tensor] = view
    build.layer = outer
    return count


def _lower_call(build: Builder, graph: Graph, arguments: Sequence[View]) -> list[View]:
    """Appends a subgraph's steps. Every variable that it uses is among its inputs."""
    views = Views(build)
    views.update(zip(graph.inputs, arguments, strict=True))
    lower_layers(build, graph.layers, views)
    return [views[tensor] for tensor in graph.outputs]


def lower(graph: Graph, build: Builder) -> Lowered:
    views, build.call = Views(build), partial(_lower_call, build)
    inputs = [build.empty(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    views.update(zip(graph.inputs, inputs))
    count = lower_layers(build, graph.layers, views)

    taken = {view.buffer for view in views.variables.values()}

    def leaving(view: View) -> Buffer:
        # The passes cannot move a mutable buffer, so one that is to be an output starts as that.
        if view.is_whole and view.buffer.is_mutable and view.buffer not in taken:
            taken.add(view.buffer)
            return view.buffer
        return build.assign(build.empty(view.shape, view.dtype), view).buffer

    outputs = [leaving(views[tensor]) for tensor in graph.outputs]
    counted = leaving(count) if count else None
    variables = {tensor: view.buffer for tensor, view in views.variables.items()}
    return Lowered(graph, build.steps, [x.buffer for x in inputs], outputs, variables, counted)
