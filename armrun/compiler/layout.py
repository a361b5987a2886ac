"""Moves transposes towards the outputs of a static graph, until they cancel.

A transpose is not applied where it stands: its result is held as (source, order). A layer that
works in any order of axes then runs on the source, and its own result is held in turn.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from armrun.compiler.matcher import RESHAPES, Fused, parts_of
from armrun.graph import Graph, Layer, Shape, Tensor, bound, placeholder
from armrun.ir.values import Buffer, View
from armrun.ops import OPERATORS
from armrun.ops.elementwise import Elementwise

# The roles of an operator's inputs: data, a value for each axis, numbers of axes, or other. The
# last letter serves any further inputs.
ROLES = dict.fromkeys(("CAST", "CONCATENATION", "DEQUANTIZE", "QUANTIZE", "SELECT_V2"), "d")
ROLES |= dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), "deo")
ROLES |= dict.fromkeys(("ARG_MAX", "ARG_MIN", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), "da")
ROLES |= {"SOFTMAX": "d"}  # which alone needs its last axis to stay the last
ROLES |= {"GATHER": "do", "SLICE": "de", "STRIDED_SLICE": "de", "SPLIT": "ad", "SPLIT_V": "doa"}


def _inverse(order: Any) -> Shape:
    return tuple(np.argsort(order).tolist())


def _integers(values: Any) -> Tensor:
    return Tensor("axes", np.shape(values), np.dtype(np.int32), data=np.array(values, np.int32))


class _Pass:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.held: dict[Tensor, tuple[Tensor, Shape, Layer]] = {}  # and the layer that made it
        self.made: dict[Any, Tensor] = {}

    def emit(self, old: Layer, operator: Any, inputs: list[Any], outputs: list[Tensor]) -> None:
        fields = old.name, operator, inputs, outputs, old.intermediates, old.index
        self.layers.append(Fused(*fields, parts_of(old)))

    def reshaped(self, layer: Layer, source: Tensor, like: Tensor, shape: Shape) -> Tensor:
        if (source.shape, source.scale, source.zero_point) == (shape, like.scale, like.zero_point):
            return source
        result = placeholder(like, shape)
        self.emit(layer, OPERATORS["RESHAPE"](), [source, _integers(shape)], [result])
        return result

    def stored(self, reader: Any, tensor: Tensor, order: Shape = ()) -> Tensor:
        """What gives the tensor when it is transposed by `order`. A lower rank is raised first."""
        order = order or tuple(range(tensor.rank))
        own, added = tuple(range(tensor.rank)), len(order) - tensor.rank
        source, held, layer = self.held.get(tensor, (tensor, own, reader))
        axes = np.take([*range(added), *np.add(held, added)], _inverse(order)).astype(int).tolist()
        raised = (1,) * added + source.shape
        shape, long = tuple(raised[a] for a in axes), [a for a in axes if raised[a] > 1]
        if source.is_constant:
            return bound(tensor, source.values.reshape(raised).transpose(axes))
        if long == sorted(long):
            return self.reshaped(layer, source, tensor, shape)
        if (key := (source, tensor.scale, tensor.zero_point, *axes)) not in self.made:
            self.made[key] = placeholder(tensor, shape)
            inputs = [self.reshaped(layer, source, source, raised), _integers(axes)]
            self.emit(layer, OPERATORS["TRANSPOSE"](), inputs, [self.made[key]])
        return self.made[key]

    def plain(self, tensor: Any) -> Any:
        return self.stored(None, tensor) if tensor in self.held else tensor

    def relabel(self, layer: Layer, x: Tensor) -> bool:
        """Holds the result of a transpose, or of a reshape that can do without a copy."""
        source, order, _ = self.held.get(x, (x, tuple(range(x.rank)), layer))
        if layer.operator.name == "TRANSPOSE":
            order = tuple(order[axis] for axis in layer.input(1).values.flat)
            self.held[layer.output] = source, order, layer
            return True
        shape, whole = layer.output.shape, View.whole(Buffer(x.nbytes), source.shape, x.dtype)
        if view := x in self.held and whole.transpose(order).reshaped(shape):
            axes = sorted(range(view.rank), key=lambda a: (shape[a] > 1, -view.strides[a]))
            source = self.reshaped(layer, source, layer.output, tuple(shape[a] for a in axes))
            self.held[layer.output] = source, _inverse(axes), layer
        return bool(view)

    def move(self, layer: Layer) -> bool:
        """Runs a layer in the order of its largest input, if that has moved its channels."""
        operator, given, options = layer.operator, layer.given_inputs, vars(layer.operator)
        roles = "d" if isinstance(operator, Elementwise) else ROLES.get(operator.name, "o")
        pairs = list(zip(given, roles.ljust(len(given), roles[-1])))
        data = [x for x, role in pairs if role == "d" and not x.is_constant]
        x = max(data, key=lambda x: (x.size, x in self.held), default=None)
        order = self.held[x][1] if x in self.held else ()
        fits = order and layer.output.rank <= len(order)
        fits = fits and (order[-1] == len(order) - 1) == (operator.name == "SOFTMAX")
        fits = fits and all(x.is_constant for x, role in pairs if role in "ea")
        fits = fits and not any(options[key] for key in options if key.endswith(("mask", "h_dims")))
        fits = fits and all(x.shape[:1] == (len(order),) for x, role in pairs if role == "e")
        if not fits or (operator.name == "GATHER" and given[1].rank != 1):
            return False
        arrange: dict[str, Any] = {
            "d": lambda x: self.stored(layer, x, order) if x.rank else self.plain(x),
            "e": lambda x: _integers(x.values[list(_inverse(order))].clip(-(2**30), 2**30)),
            "a": lambda x: _integers(np.take(order, x.values)),
            "o": self.plain,
        }
        inputs, left = [arrange[role](x) for x, role in pairs], order
        if layer.output.rank < len(order):
            left = _inverse(_inverse(np.delete(order, given[1].values)))
        outputs = [placeholder(y, tuple(y.shape[a] for a in _inverse(left))) for y in layer.outputs]
        operator = replace(operator, axis=order[operator.axis]) if "axis" in options else operator
        self.emit(layer, operator, inputs, outputs)
        self.held.update((old, (new, left, layer)) for old, new in zip(layer.outputs, outputs))
        return True


def cancel_transposes(graph: Graph) -> Graph:
    """Layers that change become `Fused`, and stand for those that they were."""
    if not any(layer.operator.name == "TRANSPOSE" for layer in graph.layers):
        return graph
    state = _Pass()
    images = {layer.input() for layer in graph.layers if hasattr(layer.operator, "sliding")}
    for layer in graph.layers:
        ends, is_view = layer.given_inputs + layer.outputs, layer.kind in (*RESHAPES, "TRANSPOSE")
        is_free = not any(x.is_variable or (x.quantization and x.scales.size > 1) for x in ends)
        is_free &= all(x.size for x in ends if x.rank > 1 or not x.is_constant)
        is_free &= is_view or images.isdisjoint(layer.outputs)  # a window takes in its padding
        if is_free and (state.relabel(layer, layer.input()) if is_view else state.move(layer)):
            continue
        if any(tensor in state.held for tensor in layer.inputs):
            state.emit(layer, layer.operator, list(map(state.plain, layer.inputs)), layer.outputs)
        else:
            state.layers.append(layer)
    return replace(graph, outputs=list(map(state.plain, graph.outputs)), layers=state.layers)
