"""Image operators that take each pixel on its own. Their tensors may have any shape."""

from dataclasses import MISSING
from operator import and_, or_
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT16, INT32, INT64, UINT8, Value, View, apply, where
from armrun.ir.values import table as looked_up
from armrun.ops import check
from armrun.ops.base import operator, option, variant
from armrun.ops.vision.conventions import ImageOperator, one_of, ranged
from armrun.quant import rounding

DEPTHS = ("uint8", "uint16", "int16", "int32", "float32")
INTEGERS = ("uint8", "int8", "uint16", "int16", "int32")


def check_pair(a: Tensor, b: Tensor, *types: Any) -> Shape:
    check.dtype(a, *types)
    check.shape(b, a.shape, *types)
    return a.shape


@operator("THRESHOLD", origin="armrun")
class Threshold(ImageOperator):
    """`true_value` where x > threshold, or with `upper` where threshold <= x <= upper."""

    threshold: int
    upper: int | None = None
    true_value: int = ranged(255, 0, 255)
    false_value: int = ranged(0, 0, 255)

    output_types = (UINT8,)

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, UINT8, INT16, INT32)
        is_ordered = self.upper is None or self.upper >= self.threshold
        require(is_ordered, "its upper must not be below its threshold")
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        x = x.astype(np.int64)
        low, high = self.threshold, self.upper
        is_true = x > low if high is None else (low <= x) & (x <= high)
        return np.where(is_true, self.true_value, self.false_value)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        if x.dtype == UINT8:
            low = self.threshold + (self.upper is None)
            high = 255 if self.upper is None else self.upper
            yes = self.true_value if low <= 255 and high >= 0 else self.false_value
            numbers = {"low": min(max(low, 0), 255), "high": min(max(high, 0), 255)}
            numbers["no"] = self.false_value
            return build.routine("threshold", build.empty(x.shape, UINT8), x, yes=yes, **numbers)
        if self.upper is None:
            return where(x > self.threshold, self.true_value, self.false_value)
        is_inside = apply("equal", x.clamp(self.threshold, self.upper), x)
        return where(is_inside, self.true_value, self.false_value)


@operator("TABLE_LOOKUP", origin="armrun")
class TableLookup(ImageOperator):
    def sizes(self, layer: Layer, x: Tensor, table: Tensor) -> Shape:
        check.dtype(x, UINT8)
        check.shape(table, (256,), UINT8)
        return x.shape

    def reference(self, layer: Layer, x: Array, table: Array) -> Array:
        return table[x]

    def lower(self, build: Builder, layer: Layer, x: View, table: View) -> Value:
        if table.data is None and not build.is_gpu:
            return build.routine("look_up", build.empty(x.shape, UINT8), x, table)
        return build.gather(table, x) if table.data is None else build.lookup(x, table.data)


@operator("ABSOLUTE_DIFFERENCE", origin="armrun")
class AbsoluteDifference(ImageOperator):
    """Saturated, in int16 if either input is."""

    def dtypes(self, layer: Layer) -> Any:
        return INT16 if any(x.dtype == INT16 for x in layer.given_inputs) else UINT8

    def sizes(self, layer: Layer, a: Tensor, b: Tensor) -> Shape:
        return check_pair(a, b, UINT8, INT16)

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return rounding.saturate(np.abs(a.astype(np.int32) - b), layer.output.dtype)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        if layer.output.dtype == UINT8:
            return build.routine("distance_of", build.empty(a.shape, UINT8), a, b)
        return abs(a - b).clamp(0, 32767)


@operator("ACCUMULATE", origin="armrun")
class Accumulate(ImageOperator):
    """accumulator + x, saturated to int16. A state takes the result."""

    output_types: ClassVar[Any] = (INT16,)

    def sizes(self, layer: Layer, x: Tensor, accumulator: Tensor) -> Shape:
        check.dtype(x, UINT8)
        check.shape(accumulator, x.shape, *self.output_types)
        return x.shape

    def total(self, x: Array, old: Array) -> Array:
        return rounding.saturate(old.astype(INT32) + x, INT16)

    def lowered(self, build: Builder, x: View, old: View) -> View:
        return build.routine("accumulate", build.empty(x.shape, INT16), x, old)

    def reference(self, layer: Layer, x: Array, accumulator: Array) -> Array:
        new = self.total(x, accumulator)
        if layer.input(1).is_variable:
            accumulator[...] = new
        return new

    def lower(self, build: Builder, layer: Layer, x: View, accumulator: View) -> Value:
        new = self.lowered(build, x, accumulator)
        if layer.input(1).is_variable:
            build.assign(accumulator, new)
        return new


@operator("ACCUMULATE_SQUARED", origin="armrun")
class AccumulateSquared(Accumulate):
    shift: int = ranged(0, 0, 15)

    def total(self, x: Array, old: Array) -> Array:
        return super().total(x.astype(INT32) ** 2 >> self.shift, old)

    def lowered(self, build: Builder, x: View, old: View) -> View:
        factors = {"low": 256 >> self.shift // 2, "high": 256 >> (self.shift + 1) // 2}
        return build.routine("accumulate_squared", build.empty(x.shape, INT16), x, old, **factors)


@operator("ACCUMULATE_WEIGHTED", origin="armrun")
class AccumulateWeighted(Accumulate):
    """accumulator + alpha * (x - accumulator) in float32, truncated."""

    alpha: float = ranged(MISSING, 0, 1)

    output_types = (UINT8,)

    def total(self, x: Array, old: Array) -> Array:
        return (old + np.float32(self.alpha) * (x - old.astype(FLOAT32))).astype(UINT8)

    def lowered(self, build: Builder, x: View, old: View) -> View:
        return build.store(old.astype(FLOAT32) + (x - old).astype(FLOAT32) * self.alpha, UINT8)


@operator("BITWISE_AND", origin="armrun")
class Bitwise(ImageOperator):
    function: ClassVar[Any] = and_

    def sizes(self, layer: Layer, a: Tensor, b: Tensor) -> Shape:
        check.dtype(a, *INTEGERS)
        check.same_type(a, b)
        return broadcast(a.shape, b.shape)

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return self.function(a, b)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        return self.function(a, b)


variant(Bitwise, "BITWISE_OR", origin="armrun", function=or_)


@operator("BITWISE_NOT", origin="armrun")
class BitwiseNot(ImageOperator):
    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, *INTEGERS)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.invert(x)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return x ^ -1


@operator("CONVERT_DEPTH", origin="armrun")
class ConvertDepth(ImageOperator):
    """Integers shift left on the way to a wider type, and else right. Floats round to even."""

    dtype: str = one_of(DEPTHS)
    shift: int = ranged(0, 0, 15)
    overflow: str = option("saturate", choices=("saturate", "wrap"))

    output_types = ("dtype",)

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, *DEPTHS)
        is_plain = not self.shift and self.overflow == "saturate"
        has_floats = "float32" in (x.dtype.name, self.dtype)
        require(is_plain or not has_floats, "shift and `overflow: wrap` are for integers only")
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        if self.dtype == "float32":
            return x
        if x.dtype == FLOAT32:
            return rounding.saturate(np.rint(np.nan_to_num(x.astype(float))), self.dtype)
        widens = np.dtype(self.dtype).itemsize > x.dtype.itemsize
        moved = x.astype(np.int64) << self.shift if widens else x.astype(np.int64) >> self.shift
        return moved if self.overflow == "wrap" else rounding.saturate(moved, self.dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        if self.dtype == "float32":
            return x.astype(FLOAT32)
        moved = apply("round_even", x).astype(INT32) if x.dtype == FLOAT32 else x
        if self.shift:
            widens = layer.output.dtype.itemsize > x.dtype.itemsize
            moved = x << self.shift if widens else x >> self.shift
        limits = np.iinfo(self.dtype)
        return moved if self.overflow == "wrap" else moved.clamp(limits.min, limits.max)


@operator("MAGNITUDE", origin="armrun")
class Magnitude(ImageOperator):
    """The length of each gradient, rounded to nearest and saturated."""

    norm: str = option("l2", choices=("l1", "l2"))

    def sizes(self, layer: Layer, x: Tensor, y: Tensor) -> Shape:
        return check_pair(x, y, INT16)

    def reference(self, layer: Layer, x: Array, y: Array) -> Array:
        x, y = np.abs(x.astype(float)), np.abs(y.astype(float))
        return rounding.saturate(x + y if self.norm == "l1" else np.rint(np.hypot(x, y)), INT16)

    def lower(self, build: Builder, layer: Layer, x: View, y: View) -> Value:
        if self.norm == "l1":
            return (abs(x) + abs(y)).clamp(0, 32767)
        return build.routine("hypotenuse", build.empty(x.shape, INT16), x, y)


@operator("PHASE", origin="armrun")
class Phase(ImageOperator):
    """The angle of each gradient from x towards y, in 256ths of a turn, rounded to nearest."""

    output_types = (UINT8,)

    def sizes(self, layer: Layer, x: Tensor, y: Tensor) -> Shape:
        return check_pair(x, y, INT16)

    def reference(self, layer: Layer, x: Array, y: Array) -> Array:
        return np.rint(np.arctan2(y.astype(float), x.astype(float)) * 128 / np.pi) % 256

    def lower(self, build: Builder, layer: Layer, x: View, y: View) -> Value:
        """Exact, where a float32 atan2 would round some angles differently on each backend."""
        across, down = abs(x), abs(y)
        short = apply("minimum", across, down)
        long = apply("maximum", apply("maximum", across, down), 1)
        # Within the first octant, this parabola is less than 0.2 steps from the angle. The tangent
        # of the nearest half step, with 46 fraction bits, then decides.
        ratio = short.astype(FLOAT32) / long.astype(FLOAT32)
        guess = (ratio * (43.12 - ratio * 11.12)).astype(INT32)
        tangents = (np.tan((np.arange(33) + 0.5) * np.pi / 128) * 2**46).astype(np.int64)
        high, low = (looked_up(part.astype(np.int32), guess) for part in divmod(tangents, 2**30))
        tangent = (high.astype(INT64) << 30) + low
        angle = guess + ((short.astype(INT64) << 46) > tangent * long)
        angle = where(down > across, 64 - angle, angle)
        angle = where(x < 0, 128 - angle, angle)
        return where(y < 0, -angle, angle)
