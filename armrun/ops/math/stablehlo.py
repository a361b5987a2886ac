"""StableHLO's elementwise operators. They compute with stored values, whatever their scales."""

from operator import gt, lt
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, DType, Graph, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import INT64, Value, View, apply, where
from armrun.ops import check
from armrun.ops.base import Operator, operator, variant

# The ways to combine two values: the function, its instruction, and the operators that name it.
COMBINERS: dict[str, tuple[Any, str, tuple[str, ...]]] = {
    "sum": (np.add, "add", ("STABLEHLO_ADD", "ADD")),
    "product": (np.multiply, "multiply", ("STABLEHLO_MULTIPLY", "MUL")),
    "min": (np.fmin, "minimum", ("STABLEHLO_MINIMUM", "MINIMUM")),
    "max": (np.fmax, "maximum", ("STABLEHLO_MAXIMUM", "MAXIMUM")),
    "all": (np.logical_and, "and", ("STABLEHLO_AND", "LOGICAL_AND")),
    "any": (np.logical_or, "or", ("LOGICAL_OR",)),
}


def combiner(body: Graph, *allowed: str) -> str:
    """Which of the combiners a graph of two scalars is."""
    require(body, "it has no body")
    known = {name: kind for kind in allowed for name in COMBINERS[kind][2]}
    is_plain = (
        len(body.layers) == 1
        and (layer := body.layers[0]).operator.name in known
        and (set(layer.inputs), layer.outputs) == (set(body.inputs), body.outputs)
        and getattr(layer.operator, "activation", "none") == "none"
    )
    require(is_plain, f"its body must apply one of {', '.join(known)} to its two inputs")
    return known[layer.operator.name]


def as_type(value: Value, dtype: DType) -> Value:
    """A sum of bools is a bool again."""
    return apply("not_equal", value, 0) if dtype.kind == "b" else value


class Binary(Operator):
    kinds: ClassVar[str] = "fiub"  # of the types that it takes
    function: ClassVar[Any]
    instruction: ClassVar[str]

    def shapes(self, layer: Layer, a: Tensor, b: Tensor) -> Shape:
        require(a.dtype.kind in self.kinds, f"it does not take {a.dtype}")
        check.same_type(a, b, layer.output)
        return broadcast(a.shape, b.shape)

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return self.function(a, b)

    def expression(self, a: Value, b: Value, dtype: DType) -> Value:
        return as_type(apply(self.instruction, a, b), dtype)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        if a.dtype != np.uint64:
            return self.expression(a, b, a.dtype)
        left, right = (build.reshape(build.bitcast(x, INT64), x.shape) for x in (a, b))
        result = self.expression(left, right, a.dtype)
        return build.reshape(build.bitcast(result, a.dtype), result.shape)


@operator("STABLEHLO_SHIFT_LEFT", "StablehloShiftLeftOptions")
class ShiftLeft(Binary):
    """The count is taken modulo 32, or 64 for int64."""

    kinds, instruction = "i", "shift_left"

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return a.astype(np.int64) << (b % max(32, 8 * a.itemsize))


@operator("STABLEHLO_MAXIMUM")
class Maximum(Binary):
    """Gives `a` if either is NaN."""

    function: ClassVar[Any] = lt  # whether `b` wins

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return np.where(self.function(a, b), b, a)

    def expression(self, a: Value, b: Value, dtype: DType) -> Value:
        # uint64 values come as int64, and a flip of the top bit puts those in the same order.
        ordered = (x ^ -(2**63) if dtype == np.uint64 else x for x in (a, b))
        return where(self.function(*ordered), b, a)


variant(Maximum, "STABLEHLO_MINIMUM", function=gt)
variant(Binary, "STABLEHLO_ADD", function=np.add, instruction="add")
variant(Binary, "STABLEHLO_MULTIPLY", function=np.multiply, instruction="multiply")
variant(Binary, "STABLEHLO_AND", function=np.bitwise_and, instruction="and", kinds="iub")
