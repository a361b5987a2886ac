"""What translations compute with: each operation on a `Value` appends a static layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from armrun.compiler.graph_builder import Output, add_outputs
from armrun.errors import require
from armrun.graph import DType, Graph, Layer, Quantization, Tensor, needed
from armrun.ops import OPERATORS, check


@dataclass
class Trace:
    specializer: Any
    layer: Layer  # the node whose name and index the new layers get
    target: Quantization | None = None  # of results that are computed from quantized values


TRACE: ContextVar[Trace] = ContextVar("trace")


def _binary(name: str, order: int = 1) -> Callable[[Value, Any], Any]:
    return lambda self, other: op(name, *(self, other)[::order])


class Value:
    """A static tensor, with NumPy's operators except for == and !=."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self.rank, self.size, self.is_constant = tensor.rank, tensor.size, tensor.is_constant

    __add__, __sub__, __rsub__ = _binary("ADD"), _binary("SUB"), _binary("SUB", -1)
    __mul__, __truediv__, __rtruediv__ = _binary("MUL"), _binary("DIV"), _binary("DIV", -1)
    __lt__, __gt__, __pow__ = _binary("LESS"), _binary("GREATER"), _binary("POW")
    __and__, __or__, __xor__ = map(_binary, ("LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR"))
    # If the values come at run time, asking has the node translated again once they do.
    data = property(lambda self: self.tensor.values)

    def axis(self, axis: int) -> int:
        return check.axis(axis, self.rank)

    def cast(self, dtype: Any) -> Value:
        return self if self.dtype == dtype else op("CAST", self, dtype=dtype)

    def select(self, chosen: Any, other: Any) -> Value:
        return op("SELECT_V2", self, chosen, other)

    def reshape(self, *shape: int) -> Value:
        return self if shape == self.shape else op("RESHAPE", self, shape)

    def transpose(self, *order: int) -> Value:
        if (scaling := self.tensor.quantization) and scaling.scales.size > 1:
            scaling = replace(scaling, axis=order.index(scaling.axis))
        is_kept = order == tuple(range(self.rank))
        return self if is_kept else op("TRANSPOSE", self, order, scaling=scaling)

    def moveaxis(self, source: int, target: int) -> Value:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(target), self.axis(source))
        return self.transpose(*order)

    def along(self, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape(self.size, *[1] * (rank - 1 - check.axis(axis, rank)))

    def broadcast(self, *shape: int) -> Value:
        return self if shape == self.shape else op("BROADCAST_TO", self, shape)

    def cut(self, slices: dict[int, slice]) -> Value:
        """By axis, with Python's meaning."""
        spans = [range(n)[slices.get(axis, slice(None))] for axis, n in enumerate(self.shape)]
        starts, sizes = [max(span.start, 0) for span in spans], tuple(map(len, spans))
        steps = [span.step if span[1:] else 1 for span in spans]
        if set(steps) <= {1}:
            return self if sizes == self.shape else op("SLICE", self, starts, sizes)
        stops = np.multiply(sizes, steps) + starts
        return op("STRIDED_SLICE", self, starts, list(np.where(stops < 0, -(2**30), stops)), steps)

    def split(self, count: int, axis: int = -1) -> list[Value]:
        size = -(-self.shape[axis] // count)
        return [self.cut({self.axis(axis): slice(i * size, (i + 1) * size)}) for i in range(count)]

    def take(self, indices: Any, axis: int = 0) -> Value:
        return op("GATHER", self, indices, axis=self.axis(axis))

    def pad(self, widths: Any, fill: Any = None) -> Value:
        """A negative width crops."""
        added = np.maximum(widths, 0).tolist()
        x = op("PADV2", self, added, fill) if fill and np.any(added) else self
        x = op("PAD", self, added) if not fill and np.any(added) else x
        kept = (slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in zip(x.shape, widths))
        return x.cut(dict(enumerate(kept)))

    def labelled(self, scaling: Quantization | None) -> Value:
        """The same stored values with another quantization. ONNX's integers have none."""
        old = self.tensor.quantization
        pairs = zip(vars(old).values(), vars(scaling).values()) if old and scaling else None
        is_same = all(np.array_equal(*pair) for pair in pairs) if pairs else old is scaling
        return self if is_same else op("RESHAPE", self, self.shape, scaling=scaling)


def constant(values: Any, dtype: Any = None, scaling: Quantization | None = None) -> Value:
    array = np.asarray(values, dtype)
    return Value(Tensor(TRACE.get().layer.name, array.shape, array.dtype, scaling, array))


def op(name: Any, *inputs: Any, dtype: Any = None, scaling: Any = "input", **options: Any) -> Any:
    """Appends a layer. A number takes the type of the values beside it, and a list is int32."""
    trace, operator = TRACE.get(), OPERATORS.get(name, name)(**options)
    like = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype != bool), None)
    layer = Layer(trace.layer.name, operator, [], [], [], trace.layer.index)
    for x in inputs:
        if x is not None and not isinstance(x, Value):
            x = constant(x, getattr(x, "dtype", np.int32 if isinstance(x, Sequence) else like))
        layer.inputs.append(x and x.tensor)
    scaling = trace.target if trace.target and not operator.keeps_quantization else scaling
    add_outputs(layer, Output(dtype=dtype, quantization=scaling))
    # A loop may be endless, so it never runs while the model loads.
    outputs = (trace.specializer.keep if name == "WHILE" else trace.specializer.add)(layer)
    return Value(outputs[0]) if len(outputs) == 1 else list(map(Value, outputs))


def traced(function: Callable[[], Sequence[Value]]) -> Graph:
    """The layers that a function appends, as a graph of their own. It has no inputs yet."""
    trace = TRACE.get()
    outer, trace.specializer.layers = trace.specializer.layers, []
    try:
        outputs = [value.tensor for value in function()]
        return Graph(trace.layer.name, [], outputs, needed(trace.specializer.layers, outputs))
    finally:
        trace.specializer.layers = outer


def ints(values: Any) -> list[int]:
    """Axes and sizes are attributes in some opsets and inputs in others."""
    return np.ravel(values.data if isinstance(values, Value) else values or ()).tolist()


def dtype_of(code: int) -> DType:
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    is_plain = dtype.isbuiltin == 1 and dtype.kind in "biufc"
    require(is_plain, f"the type {TensorProto.DataType.Name(code).lower()} is not supported")
    return dtype


def choose(value: str, **choices: Any) -> Any:
    require(value in choices, f"{value!r} is not supported; it takes {', '.join(choices)}")
    return choices[value]
