"""Comparisons, logic, and choosing by a condition."""

from functools import partial
from operator import and_, ge, gt, le, lt, or_

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, LANES, Value, View, apply, constant, table, where
from armrun.ops import check
from armrun.ops.base import Operator, operator
from armrun.ops.elementwise import FLOATS, INTEGERS, SCALED, Binary, Unary, define
from armrun.quant import requantize, rounding


class Comparison(Binary):
    """Quantized values are compared as real ones with eight fraction bits."""

    plain_types = (*FLOATS, *INTEGERS, np.bool_)
    scaled_types = SCALED
    output_types = (np.bool_,)

    def quantized(self, layer: Layer, a: Array, b: Array) -> Array:
        pairs = zip((a, b), layer.given_inputs)
        return np.asarray(self.plain(*(rounding.rescale(x << 8, each.scale) for x, each in pairs)))

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        pairs = zip(map(requantize.centred, (a, b), layer.given_inputs), layer.given_inputs)
        return self.expression(*(requantize.rescale(x << 8, each.scale) for x, each in pairs))


_compare = partial(define, Comparison)
_order = partial(_compare, scaled_types=(np.int8, np.uint8))  # TFLite ignores int16's scale here
_logic = partial(define, plain_types=(np.bool_,), scaled_types=())

_compare("EQUAL", "EqualOptions", np.equal, partial(apply, "equal"))
_compare("NOT_EQUAL", "NotEqualOptions", np.not_equal, partial(apply, "not_equal"))
_order("LESS", "LessOptions", np.less, lt)
_order("LESS_EQUAL", "LessEqualOptions", np.less_equal, le)
_order("GREATER", "GreaterOptions", np.greater, gt)
_order("GREATER_EQUAL", "GreaterEqualOptions", np.greater_equal, ge)
_logic(Binary, "LOGICAL_AND", "LogicalAndOptions", np.logical_and, and_)
_logic(Binary, "LOGICAL_OR", "LogicalOrOptions", np.logical_or, or_)
_logic(Unary, "LOGICAL_NOT", "LogicalNotOptions", np.logical_not, lambda x: apply("equal", x, 0))


@operator("SELECT_V2", "SelectV2Options")
class SelectV2(Operator):
    """`chosen` where the condition holds, else `other`. All three broadcast."""

    keeps_quantization = True
    output_types = (1,)

    def aligned(self, layer: Layer) -> Shape:
        """The shape in which the condition broadcasts."""
        return layer.input(0).shape

    def shapes(self, layer: Layer, condition: Tensor, chosen: Tensor, other: Tensor) -> Shape:
        check.dtype(condition, np.bool_)
        check.same_type(chosen, other)
        return broadcast(self.aligned(layer), chosen.shape, other.shape)

    def reference(self, layer: Layer, condition: Array, chosen: Array, other: Array) -> Array:
        return np.where(condition.reshape(self.aligned(layer)), chosen, other)

    def lower(self, build: Builder, layer: Layer, condition: View, *choices: View) -> Value:
        condition, dtype = build.reshape(condition, self.aligned(layer)), layer.output.dtype
        if dtype in LANES:
            return where(condition, *choices)
        # A type that no lane holds is chosen word by word.
        count = dtype.itemsize // INT32.itemsize
        words = (build.reshape(build.bitcast(x, INT32), (*x.shape, count)) for x in choices)
        chosen = build.bitcast(where(condition[..., None], *words), dtype)
        return build.reshape(chosen, layer.output.shape)


@operator("SELECT", "SelectOptions")
class Select(SelectV2):
    """The condition is for each element, for each index of the first axis, or for all."""

    def aligned(self, layer: Layer) -> Shape:
        condition, chosen, other = layer.given_inputs
        if condition.size == chosen.size == other.size == 1:
            return ()
        check.shape(other, chosen.shape)
        if condition.rank < 2 and condition.shape == chosen.shape[: condition.rank]:
            return condition.shape + (1,) * (chosen.rank - condition.rank)
        check.shape(condition, chosen.shape)
        return condition.shape


@operator("BUCKETIZE", "BucketizeOptions")
class Bucketize(Operator):
    """How many of the boundaries each value has reached."""

    boundaries: tuple[float, ...] = ()

    output_types = (INT32,)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, np.float32, np.float64, np.int32, np.int64)
        require(all(map(le, self.boundaries, self.boundaries[1:])), "its boundaries are not sorted")
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        edges = np.array(self.boundaries, np.float32)
        values = x if x.dtype.kind == "f" else x.astype(np.float32)
        return np.asarray(np.searchsorted(edges, values, "right"), np.int32)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        edges, value = np.array(self.boundaries, np.float32), x.astype(FLOAT32)
        reached: Value = constant(0, INT32).broadcast_to(x.shape)
        for bit in reversed(range(edges.size.bit_length())):  # a binary search
            further = reached + (1 << bit)
            reached = where(value < table(edges, further - 1), reached, further)
        return apply("minimum", reached, edges.size)
