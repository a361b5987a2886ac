"""Operators that make a tensor from sizes and a few values.

SHAPE, RANK and RANGE have no `lower`: in a static graph they are always folded.
"""

import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import INT32, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import TYPE_NAMES, Operator, integers, operator, option
from armrun.ops.tensor.reshaping import Mover


@operator("SHAPE", "ShapeOptions")
class ShapeOf(Operator):
    out_type: str = option("int32", "OutType", choices=TYPE_NAMES)

    output_types = ("out_type",)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.out_type in ("int32", "int64"), "its out_type must be int32 or int64")
        return (x.rank,)

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.array(x.shape, self.out_type)


@operator("RANK", "RankOptions")
class Rank(Operator):
    output_types = (INT32,)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return ()

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.array(x.ndim, np.int32)


@operator("ZEROS_LIKE", "ZerosLikeOptions")
class ZerosLike(Operator):
    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.zeros(x.shape, x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        return constant(0, x.dtype).broadcast_to(x.shape)


@operator("FILL", "FillOptions")
class Fill(Mover):
    output_types = (1,)

    def shapes(self, layer: Layer, shape: Tensor, value: Tensor) -> Shape:
        check.size(value, 1)
        return tuple(integers(shape))

    def reference(self, layer: Layer, shape: Array, value: Array) -> Array:
        return np.full(tuple(shape.ravel()), value.ravel()[0])

    def lower(self, build: Builder, layer: Layer, shape: View, value: View) -> View:
        return build.reshape(value, ()).broadcast_to(layer.output.shape)


@operator("RANGE", "RangeOptions")
class Range(Operator):
    """From `start` to before `limit`. Floats are summed step by step, and drift as sums do."""

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        check.dtype(inputs[0], np.float32, np.int32, np.int64)
        for tensor in inputs:
            check.size(tensor, 1, inputs[0].dtype)
        start, limit, delta = (tensor.values.item() for tensor in inputs)
        message = f"steps of {delta} do not lead from {start} to {limit}"
        require(delta and (limit - start) * delta >= 0, message)
        if isinstance(start, int):
            return (-((start - limit) // delta),)
        with np.errstate(all="ignore"):
            count = np.float32(limit - start) / np.float32(delta)
        require(np.isfinite(count), message)
        return (math.ceil(count),)

    def reference(self, layer: Layer, start: Array, limit: Array, delta: Array) -> Array:
        steps = np.full(layer.output.shape, delta.ravel()[0])
        steps[:1] = start.ravel()
        return np.cumsum(steps, dtype=start.dtype)


@operator("BROADCAST_ARGS")
class BroadcastArgs(Operator):
    """The shape that two shapes broadcast to."""

    def shapes(self, layer: Layer, a: Tensor, b: Tensor) -> Shape:
        check.dtype(a, np.int32, np.int64)
        check.same_type(a, b)
        return max(check.rank(a, 1), check.rank(b, 1))

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return np.array(broadcast(tuple(a.tolist()), tuple(b.tolist())), a.dtype)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        a, b = (build.pad(x, [(layer.output.size - x.size, 0)], 1) for x in (a, b))
        agree = apply("equal", a, b) | apply("equal", a, 1) | apply("equal", b, 1)
        return where(apply("equal", a, 1), b, a) / agree  # sizes that clash fail the run


@operator("ONE_HOT", "OneHotOptions")
class OneHot(Mover):
    """Adds an axis of `depth`, with `on` at each index and `off` elsewhere."""

    axis: int = -1

    output_types = (2,)

    def shapes(self, layer: Layer, indices: Tensor, depth: Tensor, *values: Tensor) -> Shape:
        check.indices(indices)
        for tensor in values:
            check.size(tensor, 1, values[0].dtype)
        at = check.axis(self.axis, indices.rank + 1)
        return (*indices.shape[:at], *integers(depth, 1), *indices.shape[at:])

    def reference(self, layer: Layer, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        is_hot = np.equal.outer(indices, np.arange(depth.item()))
        return np.moveaxis(np.where(is_hot, on.ravel(), off.ravel()), -1, self.axis)

    def lower(self, build: Builder, layer: Layer, indices: View, _: View, *values: View) -> Value:
        places = constant(np.arange(layer.output.shape[self.axis]), INT32)[(None,) * indices.rank]
        pair = (x.moveaxis(-1, self.axis) for x in (indices[..., None], places))
        return where(apply("equal", *pair), *(build.reshape(value, ()) for value in values))


def _with_diagonal(build: Builder, shape: Shape, rest: Any, diagonal: View) -> View:
    result = build.assign(build.empty(shape, diagonal.dtype, mutable=True), rest)
    strides = (*result.strides[:-2], shape[-1] + 1)
    build.assign(result.restride(diagonal.shape, strides), diagonal)
    return result


@operator("MATRIX_DIAG", "MatrixDiagOptions")
class MatrixDiag(Mover):
    def shapes(self, layer: Layer, diagonal: Tensor) -> Shape:
        return (*diagonal.shape, diagonal.shape[check.axis(-1, diagonal.rank)])

    def reference(self, layer: Layer, diagonal: Array) -> Array:
        on_it = np.eye(diagonal.shape[-1], dtype=bool)
        return np.where(on_it, diagonal[..., None], np.zeros((), diagonal.dtype))

    def lower(self, build: Builder, layer: Layer, diagonal: View) -> View:
        return _with_diagonal(build, layer.output.shape, 0, diagonal)


@operator("MATRIX_SET_DIAG", "MatrixSetDiagOptions")
class MatrixSetDiag(Mover):
    def shapes(self, layer: Layer, x: Tensor, diagonal: Tensor) -> Shape:
        require(x.rank >= 2, "its input must have rank 2 or more")
        check.shape(diagonal, (*x.shape[:-2], min(x.shape[-2:])), x.dtype)
        return x.shape

    def reference(self, layer: Layer, x: Array, diagonal: Array) -> Array:
        result, places = x.copy(), np.arange(diagonal.shape[-1])
        result[..., places, places] = diagonal
        return result

    def lower(self, build: Builder, layer: Layer, x: View, diagonal: View) -> View:
        return _with_diagonal(build, x.shape, x, diagonal)
