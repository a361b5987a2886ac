"""Operators that combine or rank the elements along axes."""

import math
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, DType, Layer, Shape, Tensor, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, INT64, Value, View, constant
from armrun.ops import check
from armrun.ops.base import TYPE_NAMES, Operator, integers, operator, option, variant
from armrun.ops.elementwise import SCALED, centre
from armrun.quant import requantize, rounding

NUMBERS = (np.float32, *SCALED, np.int32, np.int64)


def _axes(layer: Layer) -> tuple[int, ...]:
    """The reduced axes in order. One may be named twice, and a scalar ignores them."""
    rank, named = layer.input().rank, integers(layer.input(1))
    return tuple(sorted({check.axis(axis, rank) for axis in named})) if rank else ()


def _count(layer: Layer) -> int:
    return math.prod(layer.input().shape[axis] for axis in _axes(layer))


@operator("REDUCE_MAX", "ReducerOptions")
class Reducer(Operator):
    keep_dims: bool = False

    kind: ClassVar[str] = "max"
    function: ClassVar[Any] = np.fmax
    types: ClassVar[tuple[Any, ...]] = NUMBERS
    keeps_quantization = True

    def shapes(self, layer: Layer, x: Tensor, axes: Tensor) -> Shape:
        check.dtype(x, *self.types)
        if x.is_scaled and not self.keeps_quantization:
            check.scale(x, layer.output)
        chosen = _axes(layer)
        sizes = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
        return tuple(n for axis, n in enumerate(sizes) if self.keep_dims or axis not in chosen)

    def fold(self, layer: Layer, x: Array, **extra: Any) -> Array:
        return np.asarray(self.function.reduce(x, _axes(layer), keepdims=self.keep_dims, **extra))

    def reference(self, layer: Layer, x: Array, axes: Array) -> Array:
        return self.fold(layer, x, initial=identity(self.kind, x.dtype), dtype=x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View, axes: View) -> Value:
        if not x.size:
            return constant(identity(self.kind, x.dtype), x.dtype).broadcast_to(layer.output.shape)
        return build.reduce(self.kind, x, _axes(layer), self.keep_dims)


def identity(kind: str, dtype: DType) -> Any:
    """What a sum, product, max or min of no values is."""
    if kind in ("sum", "product"):
        return int(kind == "product")
    if dtype.kind == "b":
        return kind == "min"
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return low if kind == "max" else high


variant(Reducer, "REDUCE_MIN", "ReducerOptions", kind="min", function=np.fmin)
variant(Reducer, "REDUCE_ANY", "ReducerOptions", types=(np.bool_,))
variant(Reducer, "REDUCE_ALL", "ReducerOptions", kind="min", function=np.fmin, types=(np.bool_,))


@operator("SUM", "ReducerOptions")
class Sum(Reducer):
    kind, function = "sum", np.add
    averages: ClassVar[bool] = False
    keeps_quantization = False

    def divisor(self, layer: Layer) -> int:
        return max(_count(layer), 1) if self.averages else 1

    def _multiplier(self, layer: Layer) -> tuple[int, int]:
        """The ratio of the scales with the divisor folded in. It is not normalised again."""
        ratio, divisor = layer.input().scale / layer.output.scale, self.divisor(layer)
        multiplier, exponent = map(int, rounding.split_multiplier(ratio))
        shift = min(divisor.bit_length() - 1, 32, 31 + exponent)
        return (multiplier << shift) // divisor, exponent - shift

    def reference(self, layer: Layer, x: Array, axes: Array) -> Array:
        source, output = layer.input(), layer.output
        if source.is_scaled:
            total = rounding.wrap(self.fold(layer, centre(x, source)))
            steps = rounding.fixed_multiply(total, *self._multiplier(layer))
            return rounding.saturate(steps + output.zero_point, x.dtype)
        if x.dtype.kind == "f":
            return (self.fold(layer, x, dtype=np.float64) / self.divisor(layer)).astype(x.dtype)
        total = self.fold(layer, x, dtype=np.int64)
        return (np.sign(total) * (np.abs(total) // self.divisor(layer))).astype(x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View, axes: View) -> Value:
        source, divisor, chosen = layer.input(), self.divisor(layer), _axes(layer)
        if x.dtype == FLOAT32:
            return build.reduce("sum", x, chosen, self.keep_dims, scale=1 / divisor)
        if source.is_scaled:
            offset = rounding.wrap(source.zero_point * _count(layer))
            total = build.reduce("sum", x, chosen, self.keep_dims) - offset
            steps = requantize.fixed_multiply(total, *self._multiplier(layer))
            return requantize.finish(steps, layer.output)
        if divisor == 1:
            return build.reduce("sum", x, chosen, self.keep_dims)
        return build.reduce("sum", x.astype(INT64), chosen, self.keep_dims) / divisor


variant(Sum, "MEAN", "ReducerOptions", averages=True)


@operator("REDUCE_PROD", "ReducerOptions")
class ReduceProd(Reducer):
    """A quantized product is rescaled after every factor, by the count's root of the ratio."""

    kind, function = "product", np.multiply
    keeps_quantization = False

    def _ratio(self, layer: Layer) -> float:
        return layer.input().scale / layer.output.scale ** (1 / _count(layer))

    def _order(self, layer: Layer) -> list[int]:
        chosen = _axes(layer)
        return [*chosen, *(axis for axis in range(layer.input().rank) if axis not in chosen)]

    def reference(self, layer: Layer, x: Array, axes: Array) -> Array:
        output = layer.output
        if not layer.input().is_scaled or not x.size:
            return super().reference(layer, x, axes)
        factors = centre(x, layer.input()).transpose(self._order(layer)).reshape(-1, *output.shape)
        product, ratio = factors[0], self._ratio(layer)
        for factor in [*factors[1:], 1]:
            product = rounding.wrap(rounding.rescale_wide(product * factor, ratio))
        return rounding.saturate(product + output.zero_point, x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View, axes: View) -> Value:
        source, count = layer.input(), _count(layer)
        if not source.is_scaled or not x.size:
            return super().lower(build, layer, x, axes)
        steps = build.store(requantize.centred(x.transpose(self._order(layer)), source), INT32)
        factors, ratio = build.reshape(steps, (count, *layer.output.shape)), self._ratio(layer)
        product = build.copy(factors[0], mutable=True)
        with build.repeat(count - 1) as turn:
            wide = product.astype(INT64) * turn(factors[1:])
            build.assign(product, requantize.rescale_wide(wide, ratio))
        return requantize.finish(requantize.rescale_wide(product, ratio), layer.output)


@operator("ARG_MAX", "ArgMaxOptions")
class ArgMax(Operator):
    """The first of equal extremes wins. NaN loses to every finite number."""

    output_type: str = option("int64", "OutputType", choices=TYPE_NAMES)

    kind: ClassVar[str] = "argmax"
    output_types = ("output_type",)

    def shapes(self, layer: Layer, x: Tensor, axis: Tensor) -> Shape:
        require(self.output_type in ("int32", "int64"), "its output_type must be int32 or int64")
        check.dtype(x, *NUMBERS, np.bool_)
        at = check.axis(integers(axis, 1)[0], x.rank)
        require(x.shape[at], "it has no elements to choose from")
        return replaced(x.shape, at)

    def reference(self, layer: Layer, x: Array, axis: Array) -> Array:
        x = np.where(x == x, x, x.dtype.type(identity(self.kind[3:], x.dtype)))
        return np.asarray(getattr(np, self.kind)(x, axis.item()), self.output_type)

    def lower(self, build: Builder, layer: Layer, x: View, axis: View) -> Value:
        return build.reduce(self.kind, x, _axes(layer))


variant(ArgMax, "ARG_MIN", "ArgMinOptions", kind="argmin")


@operator("CUMSUM", "CumsumOptions")
class Cumsum(Operator):
    exclusive: bool = False
    reverse: bool = False

    def shapes(self, layer: Layer, x: Tensor, axis: Tensor) -> Shape:
        check.dtype(x, np.float32, np.int32, np.int64)
        check.axis(integers(axis, 1)[0], x.rank)
        return x.shape

    def reference(self, layer: Layer, x: Array, axis: Array) -> Array:
        step = -1 if self.reverse else 1
        terms = np.moveaxis(x, axis.item(), 0)[::step]
        sums = np.cumsum(terms, 0, x.dtype)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::step], 0, axis.item())

    def lower(self, build: Builder, layer: Layer, x: View, axis: View) -> View:
        (at,) = _axes(layer)
        lead = (slice(None),) * at
        direction = (*lead, slice(None, None, -1 if self.reverse else 1))
        terms = x[direction]
        if self.exclusive and x.size:
            widths = [(int(each == at), 0) for each in range(x.rank)]
            terms = build.pad(terms[(*lead, slice(-1))], widths)
        return build.cumsum(terms, at)[direction]


@operator("TOPK_V2", "TopKV2Options")
class TopK(Operator):
    """The k largest along the last axis and their indices. Ties keep their order; NaN is last."""

    keeps_quantization = True
    output_types = (0, INT32)

    def dtypes(self, layer: Layer) -> list[DType]:
        stored = layer.outputs[-1].dtype if layer.outputs else INT32
        return [layer.input().dtype, stored if stored in check.INDEX_TYPES else INT32]

    def shapes(self, layer: Layer, x: Tensor, k: Tensor) -> list[Shape]:
        check.dtype(x, *NUMBERS)
        (count,), size = integers(k, 1), x.shape[check.axis(-1, x.rank)]
        require(0 <= count <= size, f"it cannot pick {count} of {size} values")
        return [(*x.shape[:-1], count)] * 2

    def reference(self, layer: Layer, x: Array, k: Array) -> list[Array]:
        order = np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[..., : k.item()]
        return [np.take_along_axis(x, order, -1), order.astype(layer.outputs[1].dtype)]

    def lower(self, build: Builder, layer: Layer, x: View, k: View) -> list[View]:
        order = build.top_indices(x, layer.output.shape[-1])
        return [build.gather(x, order, -1, batch_dims=x.rank - 1), order]
